"""The Atari console as a simulator, bare or under an agent's wrappers."""

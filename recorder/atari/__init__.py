"""The emulator, its sticky actions, and the one definition of a step."""

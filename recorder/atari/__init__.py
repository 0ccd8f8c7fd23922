"""The emulator, its sticky actions, Pong perception, and the one definition of a step."""

"""Atari episodes played again from their inputs: seeking, screens, the agent's observations and verifying."""

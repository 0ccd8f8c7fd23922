"""Atari episodes, played on the console from their inputs."""

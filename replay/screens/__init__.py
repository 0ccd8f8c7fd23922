"""Atari screens, made again from the inputs."""

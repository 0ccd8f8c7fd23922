"""What an agent saw of an Atari game, made again from the log."""

"""Episodes of any kind as arrays for learning: stored values as they are, and Atari games by replay."""

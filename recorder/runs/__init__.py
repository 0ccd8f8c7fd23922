"""A run's events: the one writer of them, and their reader."""

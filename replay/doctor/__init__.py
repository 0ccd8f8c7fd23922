"""Proving that this installation records, restores and replays exactly."""

"""The observer contract, and observer runs as events and result files."""

"""A run's events: their writer and their reader, and the stored forms of its config, labels, extras and origin."""

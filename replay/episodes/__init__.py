"""Reading recorded episodes: their kind, their events, and their steps as arrays."""

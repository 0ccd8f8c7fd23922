"""A profile for each game that has objects."""

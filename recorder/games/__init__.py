"""Objects in Atari games: the extractors that find them, and a profile for each game that has a task of its own."""

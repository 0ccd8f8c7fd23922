"""What is stored: events, Arrow tables, the observation, the codecs and the errors."""

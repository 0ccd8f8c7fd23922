"""What plays a recorded episode again: the console, or a Gymnasium environment."""

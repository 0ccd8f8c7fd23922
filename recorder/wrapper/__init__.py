"""Recording through a user's own Gymnasium environment."""

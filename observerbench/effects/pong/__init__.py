"""The Pong effect task: its baselines, its scores and its logged evaluations."""

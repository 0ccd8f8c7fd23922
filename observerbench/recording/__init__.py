"""Recording runs of the Atari tasks: settings, policies by name, workers and resuming."""

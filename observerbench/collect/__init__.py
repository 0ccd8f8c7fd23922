"""Making runs: recording the Atari tasks, starting a training run, and scoring or extracting from recordings."""

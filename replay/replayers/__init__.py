"""For each kind of recording, the simulator and comparer behind verifying, pictures and `env_at`."""

"""Making episodes: the recorder, the adapters that feed it from users' loops, and our own Atari console."""

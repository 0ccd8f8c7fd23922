"""Speed, size and memory, measured against the bare emulator."""

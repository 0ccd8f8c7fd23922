"""Episodes that something else recorded, on their way into a run: re-executed where they can be, and else copied."""

"""What we keep on disk and could make again: where it lies, who may read it, and when it is dropped."""

"""Object storage, through fsspec: its objects, the logs that they make up, and the cache of what was fetched."""

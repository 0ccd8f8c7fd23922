"""The home of `RecordEpisodes`, whose module path is stored in users' environment specs."""

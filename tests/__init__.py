"""A regular package, or the `tests` that OCAtari installs would be imported in its place."""

"""Where segments come from: a store or an archive, in a folder or at a URL."""

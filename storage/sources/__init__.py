"""Where segments come from: a store's folder, or an archive."""

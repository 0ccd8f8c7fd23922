"""The bundled policies."""

"""The bundled policies that read Pong's objects."""

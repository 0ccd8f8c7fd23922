"""Pong's profile: its perception and its continuation rule."""

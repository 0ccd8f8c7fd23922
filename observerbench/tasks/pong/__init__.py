"""Pong as an observer task: the observer says how far off the paddle is, and the task moves it."""

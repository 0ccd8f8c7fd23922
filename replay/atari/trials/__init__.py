"""The rows of the view `branches`: all six actions tried at a step of Pong, each up to the first point."""

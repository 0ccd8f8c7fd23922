"""Trials of Pong: all six actions tried at one step, which is their *root*, each up to the first point.

Each action's result is a `Branch` event, and a row of the view `branches`. The episodes that `Episode.branch` plays are
another thing, and are in `replay/branching/`.
"""

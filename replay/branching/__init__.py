"""Branches: episodes that a policy plays on from a step of another, as `Episode.branch` records them."""

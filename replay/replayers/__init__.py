"""Replayers, which choose the simulator and the comparer that verify, draw and restore each kind of recording."""

"""Ctl-1: one push that should move a target readout, and also moves a nuisance readout."""

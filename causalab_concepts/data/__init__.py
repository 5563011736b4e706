"""Validated pairs, observations, labels and panels, read from files or DataFrames."""

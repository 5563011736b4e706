"""Activation patching: run texts under additive patches, and read a metric from the output."""

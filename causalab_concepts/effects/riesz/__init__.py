"""Riesz representers: outcome weights that balance many features, except for one contrast."""

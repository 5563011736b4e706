"""Robustness checks of a fitted effect (§9.3, §9.6), and its heterogeneity."""

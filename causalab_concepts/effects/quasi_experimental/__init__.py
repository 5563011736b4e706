"""Matching, optimal transport, synthetic control and difference-in-differences (§8)."""

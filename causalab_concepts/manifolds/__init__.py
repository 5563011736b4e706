"""Concepts that are curves or surfaces, and steering along them inside their subspace."""

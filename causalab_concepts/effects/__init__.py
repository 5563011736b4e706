"""Stage 2: the effect of concept coordinates on an outcome."""

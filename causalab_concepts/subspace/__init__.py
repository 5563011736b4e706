"""Stage 1: fit a basis to the activations of minimal pairs, test it, and give it a verdict."""

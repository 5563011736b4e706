"""Steering maps on activations: fitting them, applying them, and evaluating the steered texts."""

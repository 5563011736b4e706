"""Sources of activations: their interface, and embeddings that were computed elsewhere."""

"""Computes pooled activations of texts, images and audio. `encoder.Encoder` is the entry point."""

"""Loads transformer models, and reads and edits their activations through nnsight.

Most modules here import torch and transformers. `cache` and `snapshots` import neither.
"""

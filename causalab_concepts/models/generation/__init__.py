"""Batched greedy decoding, with or without edits of the hidden states."""

"""The diagnostics of a subspace, and the scores and findings that follow from them."""

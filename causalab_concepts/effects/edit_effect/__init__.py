"""ψ, the effect of a real edit: the mean change in the expected outcome over the pairs."""

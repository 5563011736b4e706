"""Causal tests of a subspace: interchange interventions on pairs, and randomised doses."""

"""The Hydra generation of causalab (commit bf15b35)."""

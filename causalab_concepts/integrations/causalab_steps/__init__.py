"""Script steps for the protocol generation of causalab (commit 8e8d5d1)."""

"""The study file, the order of the stages, and the output folder."""

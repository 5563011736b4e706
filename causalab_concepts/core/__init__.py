"""Types and utilities that every other package uses. None imports a model library."""

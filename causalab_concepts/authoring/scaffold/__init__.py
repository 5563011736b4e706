"""The `init` command: a commented study file, inferred from the columns of tables."""

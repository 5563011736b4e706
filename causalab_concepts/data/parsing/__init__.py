"""Parsers that convert the cells of a `Table` to texts, identifiers, numbers and dates."""

"""Readers of file formats. Each returns unparsed cells, and knows no column's role."""

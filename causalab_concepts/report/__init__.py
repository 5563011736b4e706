"""Results become figures, HTML, tables and terminal text."""

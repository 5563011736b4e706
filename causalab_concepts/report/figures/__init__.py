"""The figures of the report. Sizes are in inches, on a page whose text is 6.5 inches wide."""

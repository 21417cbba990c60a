"""The algorithms that learn: rows in, better weights out."""

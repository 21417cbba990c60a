"""How a run ends: whether each policy has learned, and if not, the likeliest reason."""

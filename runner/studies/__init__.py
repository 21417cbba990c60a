"""Questions about stored runs, and searches over many: evaluate, explain and tune."""

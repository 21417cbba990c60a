"""The `pack` command: a run with all that it takes to repeat it elsewhere."""

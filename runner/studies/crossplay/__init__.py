"""The `crossplay` command: the policies of every run with those of every other."""

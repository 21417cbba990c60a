"""Composing a config with Hydra, and running many jobs side by side."""

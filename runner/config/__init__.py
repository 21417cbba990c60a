"""Composing a config with Hydra, from files, overrides and the Python API's objects."""

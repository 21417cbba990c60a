"""Hydra in, a plain config out. The only part that knows Hydra."""

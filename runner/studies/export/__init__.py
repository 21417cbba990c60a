"""Trained policies as programs that run without this package."""

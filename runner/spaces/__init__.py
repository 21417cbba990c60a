"""Checking and encoding observations, decoding actions. No torch."""

"""Plays the composed env at random and reports what it finds. No torch."""

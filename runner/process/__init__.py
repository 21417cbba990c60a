"""Subprocesses, deadlines and what the machine offers. No torch."""

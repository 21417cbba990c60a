"""Codecs, which check and encode observations and masks, and decode actions. No torch."""

"""Adapters, which put every env API behind one small protocol. No torch."""

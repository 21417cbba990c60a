"""Every env API behind one small protocol, and many copies stepped as one. No torch."""

"""`report`: compare finished runs across seeds, from their folders alone."""

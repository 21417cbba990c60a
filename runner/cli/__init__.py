"""The command line. It parses, and calls the public functions."""

"""Any env as checked arrays: an adapter for its API, codecs for its spaces, and many copies."""

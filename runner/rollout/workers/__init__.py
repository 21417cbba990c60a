"""The pool of workers that play requests, and its local and Ray transports."""

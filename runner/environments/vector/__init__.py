"""Many copies of an env as one vector env, with all that they return checked. No torch."""

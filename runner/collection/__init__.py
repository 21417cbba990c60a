"""Stepping envs, acting, and filling the decision table: here, in workers, or on Ray."""

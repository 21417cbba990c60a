"""Playing a request: stepping envs, acting, and filling the decision table."""

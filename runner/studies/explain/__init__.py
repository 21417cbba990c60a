"""`explain`: pictures of what policies have learned."""

"""Stand-ins for the names that older envs use, and that today's libraries no longer have."""

"""Proximal policy optimisation. Start at ppo.py; workers import only holding.py."""

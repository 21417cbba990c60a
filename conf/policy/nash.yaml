# For games: PPO with a pull towards a running average of itself. docs/equilibria.md has the rest.
pull: 0.3

"""Ordinary envs that ship with marl-runner. They import nothing from it."""

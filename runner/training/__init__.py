"""The trainer, and what makes a run of it: the loop, logs, checkpoints and resuming."""

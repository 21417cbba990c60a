"""Data that the other parts exchange: settings, findings, the plan, rows and states."""

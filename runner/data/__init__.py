"""Plain data: settings, findings, the plan and batches. Imports nothing else of ours."""

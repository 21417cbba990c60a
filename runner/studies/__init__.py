"""Work on stored runs, or on many: sweeps, tune, exploit, crossplay, explain, report, export."""

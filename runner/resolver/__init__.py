"""The resolver: it probes the env, and turns settings into a frozen Plan or into faults."""

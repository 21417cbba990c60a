"""From the probe's facts to the frozen Plan. With the probe, this is the resolver."""

"""The probe, which plays the env at random before training and reports what it finds. No torch."""

"""Networks, distributions and normalisers: all that acting needs."""

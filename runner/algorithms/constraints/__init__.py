"""`constraints`: bounds on env metrics, kept by taking weighted costs off the rewards."""

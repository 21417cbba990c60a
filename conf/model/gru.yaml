# Fully connected layers, then a GRU that remembers an agent's life.
kind: gru

# Fully connected layers, then an LSTM that remembers an agent's life.
kind: lstm

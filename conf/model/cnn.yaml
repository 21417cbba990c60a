# Convolutions over each image or grid in the observation, then fully connected layers.
kind: cnn
activation: relu
hidden: [128]

# Fully connected layers. conf/config.yaml has the settings.
kind: mlp

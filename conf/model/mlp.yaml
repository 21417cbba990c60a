# Fully connected layers. runner/core/settings.py has the settings.
kind: mlp

# Weights & Biases too: offline, unless WANDB_MODE=online. Needs: pip install wandb
mlflow: false
wandb: true

# TensorBoard and metrics.jsonl alone. The other options add a tracker to them.
mlflow: false
wandb: false

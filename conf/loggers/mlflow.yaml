# MLflow too, at MLFLOW_TRACKING_URI or in the working directory. Needs: pip install mlflow
mlflow: true
wandb: false

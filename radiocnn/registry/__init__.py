"""Runs and the model registry. Only this package imports MLflow."""

"""MLflow: logging runs, and serving their dashboards."""

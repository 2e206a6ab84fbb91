"""The field task, and the embedded and Celery executors that run it."""

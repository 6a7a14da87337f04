"""Run a task on Compute Engine, through Cloud Batch."""

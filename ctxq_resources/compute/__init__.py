"""Run a task here or on Compute Engine."""

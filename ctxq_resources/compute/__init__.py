"""Run a task here, on Compute Engine or on a Slurm cluster."""

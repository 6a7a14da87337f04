"""Run a task on a Slurm cluster whose nodes share this file system."""

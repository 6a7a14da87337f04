"""The Dagster view of the pipeline: assets, checks, the schedule and recorded runs."""

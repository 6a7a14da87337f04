# Dagster reads this from $DAGSTER_HOME, or else from the working folder.
# `ctxq run` and `ctxq ui` write the same settings into each study's home.
telemetry:
  enabled: false

concurrency:
  pools:
    granularity: run  # a run waits in the queue, so no slot is left held by a step that was killed
    default_limit: 1  # one run at a time in the `gpu` pool
  runs:
    max_concurrent_runs: 2

run_queue:
  dequeue_interval_seconds: 1

run_monitoring:  # fails a run that never started, or was never cancelled
  enabled: true
  poll_interval_seconds: 30

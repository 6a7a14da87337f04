"""Dagster's daemon, made to look at backfills often. Run as a module, it takes the daemon's own arguments.

As it comes, the daemon starts a backfill, and notices its end, only every 30 seconds. It has no setting for that.
"""

from dagster._daemon import cli, controller

BACKFILL_SECONDS = 2

if __name__ == "__main__":
    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = BACKFILL_SECONDS
    cli.main()

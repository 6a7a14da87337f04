"""What each command of `ctxq` does."""

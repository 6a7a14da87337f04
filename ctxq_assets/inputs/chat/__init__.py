"""What a chat template writes, and how ctxq learns that from the template itself."""

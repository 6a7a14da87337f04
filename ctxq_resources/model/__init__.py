"""Generation and activation capture."""

"""What the battery, queries and prompts share: they are read and checked in one pass."""

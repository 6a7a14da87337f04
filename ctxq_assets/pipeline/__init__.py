"""What a study needs, what the store has, and how the gap is closed."""

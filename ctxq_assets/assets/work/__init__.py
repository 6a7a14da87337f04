"""What several assets share: their heavy work, its cost, and how rows are packed."""

"""What a study needs, what the store holds, and how the gap is closed. Nothing here knows an asset's name."""

"""What touches the world: models, storage and machines."""

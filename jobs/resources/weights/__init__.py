"""What planning checks of a model before any of its weights are fetched."""

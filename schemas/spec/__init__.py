"""The spec, which is what users write: one class for each of its sections."""

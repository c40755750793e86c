"""From an experiment's spec and items to its trials."""

"""From an engine's outputs to stored rows, and the checks that those rows still fit the spec."""

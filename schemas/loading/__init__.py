"""From a YAML or JSON file to validated specs, with `like` and `--set` applied."""

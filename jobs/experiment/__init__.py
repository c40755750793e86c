"""`kind: generate`, `score` and `read`: every item in every format under every condition."""

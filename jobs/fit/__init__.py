"""`kind: fit`: making a lens."""

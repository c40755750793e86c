"""`kind: probe`: learning the direction that tells two classes of items apart."""

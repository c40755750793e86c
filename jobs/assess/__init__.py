"""`kind: assess`: measuring whether a lens can be trusted on a model."""

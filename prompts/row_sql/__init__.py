"""SQL over an item's fields, for `where` and `derive`."""

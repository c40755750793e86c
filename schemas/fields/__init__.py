"""The types of field that specs share: layers, positions, templates and paths into an item."""

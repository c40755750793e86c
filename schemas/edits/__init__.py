"""The edits."""

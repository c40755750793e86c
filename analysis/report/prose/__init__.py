"""The report's words, for a reader who has seen neither the spec nor the manual."""

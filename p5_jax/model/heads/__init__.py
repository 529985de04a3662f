"""The heads that score item tokens."""

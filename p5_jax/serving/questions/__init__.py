"""Reads a question in free text as one of a run's prompts."""

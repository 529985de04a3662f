"""Records to token arrays: templates, sampling, item IDs and the vocabulary."""

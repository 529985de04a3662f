"""Templates, item IDs, sampling, tokens and packing."""

"""T5 with word and item embeddings."""

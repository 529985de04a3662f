"""A plain T5, and the P5 model around it."""

"""P5 in JAX: one prompted T5 for five families of recommendation tasks."""

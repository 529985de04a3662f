"""Examples to packed training batches."""

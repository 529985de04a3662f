"""The train step, the loop and validation."""

"""The train step, the loop and checkpoints."""

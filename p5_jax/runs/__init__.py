"""A run's settings and its folder: checkpoints, older formats and newer data."""

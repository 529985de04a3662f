"""What can be counted from training rows: transitions, item text, clusters and mean ratings."""

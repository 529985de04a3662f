"""Tables of held-out results, the leak audit, reports and comparisons."""

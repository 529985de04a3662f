"""Item neighbours by transitions and by text."""

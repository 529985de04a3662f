"""`p5 serve`: a run behind HTTP. docs/serving.md is the manual."""

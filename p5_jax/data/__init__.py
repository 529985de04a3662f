"""Raw files to a prepared data set."""

"""Raw files or tables in memory to a prepared data set."""

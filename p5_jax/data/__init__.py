"""A prepared data set, and the words that read its reviews."""

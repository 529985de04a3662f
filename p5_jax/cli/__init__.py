"""One file per command; the only importer of gin."""

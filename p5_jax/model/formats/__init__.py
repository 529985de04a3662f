"""Other libraries' weight files, read and written without those libraries."""

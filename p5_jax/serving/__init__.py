"""Requests in the user's own IDs, and the files that answer them."""

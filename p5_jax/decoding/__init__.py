"""Greedy text, trie search and the batch job."""

"""Tokens in, scores out: trie search and greedy text. It knows no template."""

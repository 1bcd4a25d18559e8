"""Predicting edges: channels of pairs of nodes, and ranking by them."""

"""Graphs of several node types or relations, and edges that have columns of their own."""

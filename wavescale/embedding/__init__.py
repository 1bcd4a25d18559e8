"""A vector for each node, from the graph and its features alone. Start at `pipeline.py`."""

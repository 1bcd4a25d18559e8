"""A model's answers for the nodes of a store. `predict.py` is the way in."""

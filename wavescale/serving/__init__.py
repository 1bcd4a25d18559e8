"""A run that stays loaded: answers for stored and new nodes, and the reasons for them."""

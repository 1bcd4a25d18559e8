"""OGB's node datasets, and any folder in their raw layout."""

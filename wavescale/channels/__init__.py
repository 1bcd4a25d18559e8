"""Channels beyond the bank, which are added to a store: labels, and directed means."""

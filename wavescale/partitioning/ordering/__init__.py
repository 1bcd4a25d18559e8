"""Dividing the nodes into parts, and ordering them so that neighbours lie close together."""

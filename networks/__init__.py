"""Haiku networks. Nothing here is public."""

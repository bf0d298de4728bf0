"""Heads that find the polygon that a group forms."""

"""Heads that say how well a group did."""

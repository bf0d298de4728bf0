"""Heads that say what a group did."""

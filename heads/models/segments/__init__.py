"""Heads that say when each action happens."""

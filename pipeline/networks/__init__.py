"""Frozen networks, built straight from their checkpoints. Importing any of them imports torch."""

"""Extraction on several devices or machines. Each worker runs the same `Engine` as a single process does."""

"""Judges a model on held-out cases, and writes the report."""

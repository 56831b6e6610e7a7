"""Geometry that knows nothing of teeth."""

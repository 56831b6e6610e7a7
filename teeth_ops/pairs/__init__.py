"""Paired pre- and post-orthodontic dentitions (TeethGenerator)."""

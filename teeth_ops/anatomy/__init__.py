"""Teeth as geometry: numbering, the arch frame, clinical measures and contact."""

"""Previews, drawn without a display."""

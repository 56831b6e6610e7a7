"""The teeth-ops command."""

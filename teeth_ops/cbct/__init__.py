"""CBCT scans with teeth added or removed (Tooth-Diffusion)."""

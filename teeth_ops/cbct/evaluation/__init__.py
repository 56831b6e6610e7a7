"""The four experiments of Tooth-Diffusion, on held-out scans or phantoms."""

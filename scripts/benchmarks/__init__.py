"""What `benchmark.py` times. Each function runs in a process of its own, with the work folder as its folder."""

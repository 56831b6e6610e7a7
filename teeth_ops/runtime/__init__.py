"""What every job needs in order to run: its place among processes, and its output folder."""

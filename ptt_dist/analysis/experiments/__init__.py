"""Experiments: the runs of a grid file, measured and set side by side."""

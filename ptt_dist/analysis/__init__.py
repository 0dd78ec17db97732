"""What is computed from finished runs, and measurements of speed."""

"""One reader for each format. `recognition` chooses among them by content."""

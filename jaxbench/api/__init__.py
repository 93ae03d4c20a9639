"""One file for each entry point, and what they share."""

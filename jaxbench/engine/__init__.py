"""Training many runs at once. Knows no idea, track or optimizer by name."""

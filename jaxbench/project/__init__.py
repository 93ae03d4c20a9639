"""The user's folder: which files are sources, what a run could read, and snapshots of it."""

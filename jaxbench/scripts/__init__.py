"""The runner for training scripts and functions. Each run is a process of its own."""

"""Showing how far some work has got: in the terminal, in its folder and in TensorBoard."""

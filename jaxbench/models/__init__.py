"""The built-in networks, and one calling convention for every kind of model."""

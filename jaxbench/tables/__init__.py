"""One reader for tables as people save them. Built on pandas; does not import JAX."""

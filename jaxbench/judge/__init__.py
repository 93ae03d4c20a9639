"""Evidence in, findings and a decision out. Imports no JAX."""

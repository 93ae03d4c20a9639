"""What users write, and the small values that every layer shares. Imports no JAX."""

"""The audit's rules. Each is a function from evidence to faults."""

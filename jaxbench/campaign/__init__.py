"""Many ideas in a row, with a bound on the chance of keeping any useless one."""

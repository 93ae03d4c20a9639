"""The contenders of `benchmark.py`. Each runs in a process of its own."""

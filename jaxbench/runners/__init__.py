"""The runners: each is one implementation of `spec/runner.py`."""

"""The rules that an experiment must pass, and reading reports from anywhere to apply them."""

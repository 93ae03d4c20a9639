"""A trained model that can be used without the code that made it."""

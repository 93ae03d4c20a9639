"""The pickles in stored recipes name classes by their modules, and some of those have moved."""

import pickle

_MOVED = {"jaxbench.runners.scripts.": "jaxbench.scripts."}


class MovedUnpickler(pickle.Unpickler):
    """Finds each class and function where it is today."""

    def find_class(self, module: str, name: str) -> object:
        for old, new in _MOVED.items():
            module = module.replace(old, new)
        return super().find_class(module, name)

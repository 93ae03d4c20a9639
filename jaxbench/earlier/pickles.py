"""The pickles in stored recipes name classes, some of which have moved or have a new name."""

import pickle

_MOVED = {"jaxbench.runners.scripts.": "jaxbench.scripts."}
_RENAMED = {("jaxbench.learners.standard", "_Recipe"): "_StandardOptimizer"}


class MovedUnpickler(pickle.Unpickler):
    """Finds each class and function where it is today."""

    def find_class(self, module: str, name: str) -> object:
        for old, new in _MOVED.items():
            module = module.replace(old, new)
        return super().find_class(module, _RENAMED.get((module, name), name))

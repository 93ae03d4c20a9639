"""Does this training idea really beat a well-tuned baseline?

`__init__.pyi` lists the whole public interface. Each name is imported on first use, so that the
statistics and the command line start without JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

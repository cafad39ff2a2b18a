"""Measure how little the iterate of SGD without replacement depends on the next sample."""

import lazy_loader

__version__ = "0.5.0"

# The public names are listed in __init__.pyi and load on first use, so that importing is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

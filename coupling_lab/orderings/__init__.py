"""Orderings: each gives the rows of every epoch as integers, knowing nothing of the loss."""

import importlib
import pkgutil

# An ordering becomes known by its name when its file is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

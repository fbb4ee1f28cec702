"""Measure and compare the geometry of embedding spaces."""

import lazy_loader

# Names are listed in __init__.pyi and imported on first use, so `embedgeom --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

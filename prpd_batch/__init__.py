"""Multi-source partial-discharge diagnosis for archives of PRPD recordings."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi are imported on first use, so that `--help` and a quiet night pay for
# neither torch nor xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

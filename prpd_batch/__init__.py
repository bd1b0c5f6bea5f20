"""Multi-source partial-discharge diagnosis for archives of PRPD recordings."""

import os

import lazy_loader

__version__ = "0.1.0"

# Icechunk warns that local commits can race; the store takes a lock round each of them.
os.environ.setdefault("ICECHUNK_LOG", "error")
# By default torch's threads spin so long for each other that a busy machine slows them tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")

# The names in __init__.pyi are imported on first use, so that `--help` and a quiet night pay for
# neither torch nor xarray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

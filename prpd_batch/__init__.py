"""Multi-source partial-discharge diagnosis for archives of PRPD recordings."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Icechunk warns that local commits can race; the store takes a lock round each of them.
os.environ.setdefault("ICECHUNK_LOG", "error")
# By default torch's threads spin so long for each other that a busy machine slows them tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")

# Imported on first use, so that `--help` and a quiet night pay for neither torch nor xarray.
_HOMES = {
    "PrpdError": "errors",
    "open_store": "jobs.browse",
    "demo": "jobs.demo",
    "export": "jobs.export",
    "ingest": "jobs.ingest",
    "init": "jobs.init",
    "label": "jobs.label",
    "phase_distributions": "jobs.plot",
    "plot_pattern": "jobs.plot",
    "plot_trend": "jobs.plot",
    "promote": "jobs.promote",
    "prune": "jobs.prune",
    "report": "jobs.report",
    "run": "jobs.run",
    "score": "jobs.score",
    "separate": "jobs.separate",
    "simulate": "jobs.simulate",
    "status": "jobs.status",
    "train": "jobs.train",
    "update_alarms": "jobs.alarms",
    "verify": "jobs.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

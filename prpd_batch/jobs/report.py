"""Each model's accuracy, written to the store and printed."""

from dataclasses import dataclass

from prpd_batch.catalog import Location, store_location
from prpd_batch.jobs.accuracy import record_accuracy
from prpd_batch.pd.accuracy import Accuracy
from prpd_batch.reporting.tables import accuracy_tables
from prpd_batch.store.models import model_ids
from prpd_batch.store.repository import Store


@dataclass(frozen=True)
class Reported:
    accuracy: list[Accuracy]

    def summary(self) -> str:
        return (
            accuracy_tables(self.accuracy) or "The store has no model yet. Run `prpd-batch train`."
        )


def report(*, store: Location | None = None) -> Reported:
    """Measure every model on the labelled recordings that it was not fitted on."""
    opened = Store(store_location(store))
    return Reported(record_accuracy(opened, model_ids(opened.read())))

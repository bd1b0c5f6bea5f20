"""The columns of `recordings` that hold what the pulses' times show."""

from prpd_batch.store.table import Column

TIMING: dict[str, Column] = {}

"""The columns of `recordings` that hold evidence for a verdict which no image keeps."""

from prpd_batch.store.table import Column

TIMING = {
    "supply_lock": Column(
        "float64", "how far the times follow a supply that the phases do not; NaN if no times", "1"
    ),
    "activity_by_cycle": Column(
        "float64", "evidence of PD with each burst counted once; 1 suffices; NaN if not taken", "1"
    ),
    "full_scale": Column("float64", "top of a count matrix; NaN for pulses", "{unit}"),
}

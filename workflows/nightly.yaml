# prpd-batch run nightly
description: Diagnose what is new, raise alarms, write the report, and look after the store.
steps:
  - ingest   # every archive in catalog.yaml
  - score    # with the current model
  - report
  - verify
  - prune

# prpd-batch run retrain [--address RAY]
# A store's first model replaces the starter. Later ones wait for `prpd-batch promote`.
description: Fit new models on today's labels, and compare them with those already there.
steps:
  - ingest   # picks up edits to the manifest's labels
  - train    # all three kinds; for one, `- train: {models: [superposed]}`
  - score
  - report

# prpd-batch run backfill [--scheduler ADDRESS]
description: Bring in years of recordings and diagnose them. If it is stopped, run it again.
steps:
  - ingest   # for a folder that the catalog does not name: `- ingest: {archive: /mnt/old}`
  - score
  - verify
  - prune

# This site's store, archives and settings. prpd-batch reads it from the working directory.
# Relative paths start at this file.
version: 2
metadata:
  prpd_batch:
    store: prpd-store     # a folder or an s3:// URL
    archives: [archive]   # folders or URLs, which workflows ingest
    report: report        # the folder for the report's pages

    # The media that a class can occur in. Named in any other, it makes the status `unknown`.
    # A class with no entry or an empty list, such as corona in air, is possible anywhere.
    media:
      floating_sf6: [sf6]
      particle_oil: [oil]
      particle_sf6: [sf6]
      point_oil: [oil]
      point_sf6: [sf6]

    # When to raise an alarm, and how to rank it. These are the defaults.
    alarms:
      weights: {}                    # 0 to 1, by class or by a word in its name: {corona: 0.3}
      default_weight: 0.6            # for a class that no weight applies to
      confirm: {seen: 2, of: 4}      # recordings that make a source or a fault an alarm
      confirm_days: 14               # after a longer gap, one recording is enough
      certain: 0.999                 # as is one with this probability
      persistent: {seen: 5, of: 6}
      new_days: 30                   # how long a source counts as new
      clear_recordings: 6            # an alarm closes after so many recordings without its source,
      clear_days: 7                  # and so many days
      growth_factor: 2               # of magnitude or rate, against the source's own history
      outlier_factor: 3              # times the 90th percentile of like assets,
      outlier_peers: 8               # if there are so many of them
      overdue_factor: 3              # times a channel's usual interval
      overdue_days: 365              # for a channel with no usual interval yet
      clipped_share: 0.05

# The rest is for Intake: intake.from_yaml_file("catalog.yaml")["patterns"].read()
entries:
  store:
    reader: prpd_batch.jobs.intake_reader:StoreReader
    kwargs: {catalog: "{CATALOG_PATH}"}
    output_instance: xarray:DataTree
    metadata: {}
    user_parameters: {}
  recordings:
    reader: prpd_batch.jobs.intake_reader:StoreReader
    kwargs: {catalog: "{CATALOG_PATH}", group: recordings}
    output_instance: xarray:Dataset
    metadata: {}
    user_parameters: {}
  patterns:
    reader: prpd_batch.jobs.intake_reader:StoreReader
    kwargs: {catalog: "{CATALOG_PATH}", group: patterns}
    output_instance: xarray:Dataset
    metadata: {}
    user_parameters: {}
data: {}
aliases: {}
user_parameters: {}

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

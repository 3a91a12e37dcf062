# For cron: the last week's Sentinel-2 scenes of an area, from a STAC API to S3.
name: po-valley
sources:
  - stac: https://earth-search.aws.element84.com/v1
    collections: sentinel-2-l2a
    bbox: [9.0, 44.8, 11.0, 45.6]
    last_days: 7
    query: {"eo:cloud_cover": {lt: 40}}
output: "s3://my-bucket/edges/{year}/{month}/{id}.tif"
sensor: sentinel2
settings: {bands: [red, nir], delta: 0.02}
write: {stac: true}

# Ocean fronts in cubes of many dates, and how often each pixel holds one in each season.
sources: ["sst/*.nc"]
output: "fronts/{stem}.zarr"
sensor: avhrr
frequency: {output: "seasons/{stem}.tif", by: season}
scheduler: local

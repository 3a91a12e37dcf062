# An archive on disk. The outputs mirror its folders.
sources: ["archive/**/*.tif"]
output: "edges/{folder}/{stem}.tif"
sensor: sentinel2
settings: {delta: 0.02}

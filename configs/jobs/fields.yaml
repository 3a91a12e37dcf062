# Field boundaries from downloaded products, as rasters and as polygons.
sources: ["downloads/*.SAFE", "downloads/*.zip"]
output: "edges/{stem}.tif"
sensor: sentinel2
settings: {detector: context}
polygons: {output: "fields/{stem}.gpkg", min_area: 5000, simplify: 15}

description: NAIP aerial photographs, in uncalibrated 8-bit numbers

# Band order: google/earthengine-catalog, USDA_NAIP_DOQQ. Older years have no fourth band.
# The files leave their bands unnamed, so the aliases are their numbers. The noise is estimated from the image.
catalogue:
  - {name: R, common_name: red, aliases: 1}
  - {name: G, common_name: green, aliases: 2}
  - {name: B, common_name: blue, aliases: 3}
  - {name: N, common_name: nir, aliases: 4}
physical_range: [0, 255]

scenery: aerial  # For the context detector: tree crowns and crop rows are texture.

description: Any raster. Scale, offset and nodata come from the source, and the model is estimated.
radiometry: additive

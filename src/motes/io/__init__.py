"""Reading photos, rasters and video."""

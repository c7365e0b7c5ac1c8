"""Images, rasters, video and labelled datasets."""

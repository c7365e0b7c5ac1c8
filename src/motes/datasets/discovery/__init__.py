"""Finding the labels in a folder, and splitting a dataset."""

"""Finding faults in a dataset."""

"""From a dataset to augmented training batches."""

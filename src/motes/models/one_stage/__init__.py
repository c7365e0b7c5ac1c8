"""One-stage detectors: label assignment, box coding and the loss."""

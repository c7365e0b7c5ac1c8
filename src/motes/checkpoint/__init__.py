"""Finding model files and reading their model cards, without torch."""

"""Label and result formats, with one module for each format."""

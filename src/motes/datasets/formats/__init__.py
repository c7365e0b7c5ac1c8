"""Label and result formats, one file a format."""

"""The HTTP server behind `motes serve`."""

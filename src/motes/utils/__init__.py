"""Errors, safe file writing, prefetching and progress bars."""

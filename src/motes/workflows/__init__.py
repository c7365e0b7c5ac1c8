"""Whole jobs, as the command line and the top-level functions offer them."""

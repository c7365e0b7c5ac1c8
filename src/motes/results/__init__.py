"""Result files, and conversion to other libraries."""

"""The checks of `motes doctor`."""

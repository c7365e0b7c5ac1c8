"""DyFrDet's blocks."""

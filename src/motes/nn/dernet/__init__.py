"""DERNet's blocks."""

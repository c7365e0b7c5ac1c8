"""D2FM's blocks."""

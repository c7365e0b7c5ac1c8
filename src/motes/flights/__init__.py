"""Survey flights: placing overlapping photos on a map, and counting each object in them once."""

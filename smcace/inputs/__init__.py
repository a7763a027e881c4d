"""From frames, formulas and arrays to one checked, row-aligned `Sample`."""

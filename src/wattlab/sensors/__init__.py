"""Sources of readings: a file per source, behind one protocol."""

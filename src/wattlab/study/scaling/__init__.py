"""`wattlab scaling`: runs, tables and traces of one job at several sizes."""

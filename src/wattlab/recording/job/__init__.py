"""Jobs of several tasks, on one node or many, in one record."""

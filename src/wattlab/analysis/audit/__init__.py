"""What is wrong with a run table, and what it can support."""

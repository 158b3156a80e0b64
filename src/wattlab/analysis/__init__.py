"""What the run table says."""

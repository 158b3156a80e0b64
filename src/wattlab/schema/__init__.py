"""What a study file, a run's record and summary, and the run table contain."""

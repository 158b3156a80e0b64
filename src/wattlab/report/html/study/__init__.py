"""The page for a study, or for any table of runs."""

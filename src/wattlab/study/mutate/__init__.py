"""`wattlab mutate`: a study from `models_config.json` and flags or an experiment file."""

"""Where a study's runs are made: on this machine, on Slurm or on Ray."""

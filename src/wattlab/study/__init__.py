"""Hyperparameter studies: designs and the runner."""

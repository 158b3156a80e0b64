"""Causal discovery: how likely each edge is, given the data and what the experiment fixed."""

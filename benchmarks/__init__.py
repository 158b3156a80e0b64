"""Benchmarks of wattlab beside its peers. Run them with `make bench`."""

"""The pages for a cluster and for scaling."""

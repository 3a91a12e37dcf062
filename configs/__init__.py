"""The sensor files that ship with bayesedge."""

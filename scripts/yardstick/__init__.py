"""Simulated scenes, the edge-quality score and the rival pipelines behind every published figure."""

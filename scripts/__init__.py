"""Benchmarks, quality reports, training and figures. Run each with `python -m scripts.NAME`."""

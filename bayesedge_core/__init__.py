"""Arrays in, arrays out: the models, fit, tables and kernels of bayesedge."""

__version__ = "0.1.0"

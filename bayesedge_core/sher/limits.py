"""What bounds the size of the tables."""

MAX_LEVELS = 65536
MAX_MATRIX_LEVELS = 1024
"""The most grey levels where a table holds every level, or every pair of levels."""
MAX_DOMAINS = 32

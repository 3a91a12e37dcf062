"""What people deliver from a result: lines, polygons and the frequency of edges.

Each function imports its machinery when it is called, so that only lines and polygons need the `vector` extra.
"""

from bayesedge.products.counting import frequency
from bayesedge.products.vectors import lines, polygons
from bayesedge.products.writing import check_vector_target, write_vectors

__all__ = ["check_vector_target", "frequency", "lines", "polygons", "write_vectors"]

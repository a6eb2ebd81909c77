"""`scipy.sparse`. Its matrices stay SciPy's own, with traced values in their `data`, and none is made dense.

SciPy's Python is followed, so only the compiled kernels under it have definitions. The places of the entries
are plain. A traced entry keeps its place also where it happens to be zero, since its derivative need not be.

- `entries.py`: a matrix as its entries, and what the kernels share
- `kernels.py`: conversions, indexing and products with dense arrays
- `arithmetic.py`: sums and products of two sparse matrices
- `lists.py`: the LIL format
- `formats.py`: what is peculiar to COO, DOK and CSC
- `solves.py`, `eigenvalues.py`: `scipy.sparse.linalg`, once that is imported
"""

from ....trace.dispatch import OPTIONAL, load_file

for _name in "arithmetic", "formats", "kernels", "lists":
    load_file(f"{__name__}.{_name}")
OPTIONAL[f"{__name__}.eigenvalues"] = "scipy.sparse.linalg"

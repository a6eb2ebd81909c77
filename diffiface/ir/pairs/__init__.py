"""Complex values as pairs of real ones, so that derivatives, kernels, sparsity and backends stay real.

A recording may have complex nodes between its real inputs and outputs. `split` takes them out.

- `arithmetic.py`: a pair, and the operations that are plain formulas in its parts
- `signs.py`: which zeros must keep their sign, since it decides the side of a branch cut
- `splitting.py`: the pass, with the rules for moving entries and for loops
- `functions.py`: elementwise functions, whose parts are primitives with the complex derivative
- `special.py`: the same for SciPy's special functions
- `packed.py`: any other primitive, on arrays that hold the two parts along a last axis
"""

from . import functions, packed
from .splitting import can_split, split, split_after

__all__ = ["can_split", "functions", "packed", "split", "split_after"]

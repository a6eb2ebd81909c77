"""The hooks that instrumented code calls. Each does what Python would, and follows traced values on the way.

| File             | Follows                                                                  |
|------------------|--------------------------------------------------------------------------|
| `calls.py`       | A call: into an instrumented copy, to the catalogue, or to code as it is |
| `operands.py`    | The arguments of a call, in search of traced values                      |
| `compiled.py`    | What is handed to code that is not followed                              |
| `callbacks.py`   | The functions that such code calls in its turn                           |
| `caches.py`      | What `functools.cache` or a compiler wraps                               |
| `attributes.py`  | Variables and attributes                                                 |
| `items.py`       | Subscripts                                                               |
| `iteration.py`   | Iteration and unpacking                                                  |
| `containers.py`  | The methods of lists, dicts, sets and deques                             |
| `operators.py`   | Operators and truth                                                      |
| `functions.py`   | NumPy's functions, with its protocols for other classes of arrays        |
| `conversion.py`  | The objects that NumPy converts to arrays                                |
| `elementwise.py` | The ufuncs that run Python code for each entry                           |
| `arrays.py`      | The methods of plain arrays and of their subclasses                      |
| `printing.py`    | What is printed or formatted                                             |
| `purity.py`      | Whether a call can be tried in a branch or a loop                        |
| `python.py`      | Python's built-in functions                                              |
"""

from . import arrays, attributes, containers, functions, items, iteration, operators, python
from .calls import call, invoke
from .conversion import as_array

__all__ = [
    "arrays",
    "as_array",
    "attributes",
    "call",
    "containers",
    "functions",
    "invoke",
    "items",
    "iteration",
    "operators",
    "python",
]

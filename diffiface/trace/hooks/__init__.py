"""The hooks that instrumented code calls. Each does what Python would, and follows traced values on the way.

| File             | Follows                                                                  |
|------------------|--------------------------------------------------------------------------|
| `calls.py`       | A call: into an instrumented copy, to the catalogue, or to code as it is |
| `compiled.py`    | What is handed to code that is not followed                              |
| `callbacks.py`   | The functions that such code calls in its turn                           |
| `caches.py`      | What `functools.cache` or a compiler wraps                               |
| `attributes.py`  | Variables and attributes                                                 |
| `items.py`       | Subscripts, iteration and the methods of containers                      |
| `operators.py`   | Operators and truth                                                      |
| `functions.py`   | NumPy's functions, with its protocols for other classes of arrays        |
| `elementwise.py` | The ufuncs that run Python code for each entry                           |
| `arrays.py`      | The methods of plain arrays and of their subclasses                      |
| `printing.py`    | What is printed or formatted                                             |
| `purity.py`      | Whether a call can be tried in a branch or a loop                        |
| `python.py`      | Python's built-in functions                                              |
"""

from . import arrays, attributes, functions, items, operators, python
from .calls import call, invoke
from .functions import as_array

__all__ = ["arrays", "as_array", "attributes", "call", "functions", "invoke", "items", "operators", "python"]

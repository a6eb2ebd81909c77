"""A preparation as a function inside JAX, torch, autograd and other recordings.

- `calling.py`: `prep(x, *args)`, which picks the way by the kind of its arrays.
- `arguments.py`: x and args of any library, brought to the form that was prepared.
- `example.py`: whose code the function is, and where it can be called before any values are known.
- `function.py`: the function at one signature, as a map from arrays to arrays.
- `derivative.py`: one derivative of that map, of any order, as an operation that a library can call.
- `engine.py`: what computes such a derivative, with the backend of the preparation.
- `rules.py`: the derivatives of these operations, each of which is another of them.
- `dispatch.py`: the machine code of a derivative, for compiled code to call without Python.
- `library.py`: what a library has to supply, which the `bridge.py` of its backend does.
"""

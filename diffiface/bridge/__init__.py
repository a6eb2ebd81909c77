"""A preparation as a function inside JAX, torch, autograd and other recordings.

- `calling.py`: `prep(x, *args)`, which picks the way by the kind of its arrays.
- `arguments.py`: x and args of any library, brought to the form that was prepared.
- `example.py`: whose code the function is, and where it can be called before any values are known.
- `function.py`: the function at one signature, as a map from arrays to arrays.
- `following.py`: that map as a part of another recording.
- `derivative.py`: one derivative of that map, of any order, as an operation that a library can call.
- `engine.py`, `engines.py`: what computes one such derivative, and what keeps all of them.
- `examining.py`: the call that is made ahead of a library which only traces.
- `rules.py`: the derivatives of these operations, each of which is another of them.
- `dispatch.py`: the machine code of a derivative, for compiled code to call without Python.
- `library.py`: what a library has to supply, which the `bridge.py` of its backend does.
"""

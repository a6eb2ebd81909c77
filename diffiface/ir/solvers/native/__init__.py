"""The commonest methods as programs, since SciPy's Python between their steps would take most of the time.

Each takes the steps that SciPy takes, and only covers the case in which all goes well. Whenever it does not
finish, SciPy solves the problem anew, so every failure and every message is SciPy's own.
"""

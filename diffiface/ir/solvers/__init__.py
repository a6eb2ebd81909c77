"""SciPy's solvers as primitives, which have the derivative of the solution and not that of their steps.

The value comes from the very call that the user wrote, with programs in the place of its callbacks. The
derivative solves a further problem of the same kind, under an error control of its own. That problem is again
a node of these primitives, so it can be differentiated in its turn.

| File               | Job                                                                       |
|--------------------|---------------------------------------------------------------------------|
| `solver.py`        | What the primitives share                                                 |
| `callbacks.py`     | A program as a function that SciPy can call                               |
| `graphs.py`        | Applying a program, or a derivative of it, to nodes                       |
| `marks.py`         | Giving a field of SciPy's result a slope, or saying that it has none      |
| `systems.py`       | A right-hand side or an integrand, and the system of its sensitivities    |
| `switches.py`      | The decisions in it, at which it may jump                                 |
| `bisection.py`     | The times at which those change                                           |
| `ode.py`           | The primitives for ODEs, and their derivatives                            |
| `ode_problems.py`  | What their nodes hold                                                     |
| `delays.py`        | How the times of outputs, steps and events move with x                    |
| `methods.py`       | The method and the options with which an ODE is solved                    |
| `marching.py`      | Solving for sensitivities and adjoints with SciPy's steppers              |
| `trajectory.py`    | A solution as a function of time                                          |
| `integral.py`      | The primitive for integrals, and Leibniz's rule                           |
| `quadrature.py`    | Computing the integrals that derivatives need with SciPy                  |
| `implicit.py`      | The primitive for roots and minima, and the implicit function theorem     |
| `optimality.py`    | The equations that a minimum solves                                       |
| `native/`          | The three commonest methods as programs, for a backend that compiles them |
"""

"""Finding the values and derivatives that have lost digits against mpmath."""

import numpy as np

import diffiface as di
import digits


def side_by_side(rows, points):
    """One function for all the rows, since compiling takes most of the time, and its argument.

    That has a column for each point and a row for each argument.
    """
    ends = np.cumsum([p.shape[1] for p in points])
    x = np.concatenate([np.pad(p, [(0, 3 - len(p)), (0, 0)]) for p in points], axis=1)

    def f(x):
        parts = []
        for row, p, end in zip(rows, points, ends):
            free = [x[k, end - p.shape[1] : end] for k in range(row.held, len(p))]
            parts.append(row.f(*p[: row.held], *free).astype(x.dtype))
        return np.concatenate(parts)

    return f, x, ends[:-1]


def derivatives(f, x, backend):
    """Yield the mode, the arguments that a derivative is taken by, and that derivative at every point."""
    directions = [np.zeros_like(x) + np.eye(3, dtype=x.dtype)[k, :, None] for k in range(3)]
    forward = di.prepare(f, x, ops="jvp", backend=backend)
    reverse = di.prepare(lambda x: np.sum(f(x)), x, ops="hvp", backend=backend)
    for k, direction in enumerate(directions):
        y, slope = forward.value_and_jvp(x, direction)
        gradient, curvatures = reverse.gradient_and_hvp(x, direction)
        yield "forward", (k,), slope
        yield "reverse", (k,), gradient[k]
        for j in range(3):
            yield f"hvp along {k}", tuple(sorted((j, k))), curvatures[j]
    yield "value", (), y


def faults(rows, dtype, backend):
    points, expected = zip(*[digits.reference(row, dtype) for row in rows])
    f, x, cuts = side_by_side(rows, points)
    least = np.finfo(dtype).tiny * 1e3
    for mode, order, found in derivatives(f, x, backend):
        for row, at, exact, part in zip(rows, points, expected, np.split(found, cuts)):
            if order in exact:
                error = abs(part - exact[order]) / np.maximum(abs(exact[order]), least / row.tolerance)
                for k in np.flatnonzero(~(error < row.tolerance)):
                    place = f"{row.name}{tuple(at[:, k].tolist())}"
                    yield f"{place} by {order}, {mode}: {part[k]:.6g} is off by {error[k]:.0e}"

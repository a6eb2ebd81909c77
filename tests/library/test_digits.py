"""Values and derivatives keep their digits in the tails, to second order, on every backend."""

import numpy as np
import pytest

import digits
from diffiface.trace import dispatch
from digit_faults import faults


@pytest.mark.parametrize("group", digits.GROUPS)
def test_against_mpmath(group, backend):
    dtype, rows = digits.GROUPS[group]
    with np.errstate(all="ignore"):
        found = list(faults(rows, dtype, backend))
    assert not found, "\n".join(found)


def test_every_elementwise_rule_has_a_row():
    dispatch.load_definitions()
    rows = [row for _, rows in digits.GROUPS.values() for row in rows]
    covered = {row.f for row in rows} | {row.name for row in rows}
    rules = [f for f, prim in dispatch.ELEMENTWISE.items() if prim.differentiable]
    assert len(rules) > 70 and not [f for f in rules if f not in covered and f.__name__ not in covered]

"""Recording a case as a program, and running a program node by node."""

import numpy as np

import checker
from diffiface.ir.core import TUPLE
from diffiface.ir.interpret import interpreter
from diffiface.trace import Recorder, invoke


def recorder(f, n_x, n_y):
    return Recorder(lambda *leaves: invoke(f, *leaves), [("f", f)], n_x, n_y)


def recorded(case):
    """The case as a program whose first output is its weighted sum, its inputs, and how many are x."""
    x, rest = case.split(checker.sample(case))

    def call(*leaves):
        y, result = case.objective(dict(zip(x, leaves)), dict(zip(rest, leaves[len(x) :])))
        return y, *checker.leaves(result), None

    inputs = [*x.values(), *rest.values()]
    return recorder(call, len(x), 1)(inputs).program, inputs, len(x)


def run(program, *inputs):
    """The outputs. On the way, every node must have the shape and dtype that it declares."""

    def checked(node):
        def evaluate(*args):
            value = node.prim.evaluator(node)(*args)
            assert node.dtype is TUPLE or (value.shape, value.dtype) == (node.shape, node.dtype), node
            return value

        return evaluate

    with np.errstate(all="ignore"):
        return interpreter(program, checked)(*inputs)

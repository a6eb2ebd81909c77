"""Recording a case as a program, and running a program node by node."""

import numpy as np

import checker
from diffiface.ir.core import TUPLE
from diffiface.ir.interpret import interpreter
from diffiface.runtime.results import flatten_result
from diffiface.trace import Recorder, invoke
from diffiface.trees.signature import Signature


def recorder(f, n_x, n_y):
    return Recorder(lambda *leaves: invoke(f, *leaves), [("f", f)], n_x, n_y)


def recorded(case):
    """The case as a program whose first output is its weighted sum, its inputs, and how many are x."""
    x, rest = case.split(checker.sample(case))
    signature = Signature(x, (rest,), inputs := [])

    def call(*leaves):
        arrays, _ = flatten_result(case.objective(*signature.build(leaves)), True, "scalar")
        return *arrays, None

    return recorder(call, signature.n_x, 1)(inputs).real, inputs, signature.n_x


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

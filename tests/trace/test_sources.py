"""Where a function's source is found, when it is trusted, and what happens without it."""

import doctest
import importlib
import linecache
import math
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffiface as di
from agreement import FIRST, SECOND, agrees
from diffiface._util.pickling import dumps
from diffiface.trace.source import find_source

MODEL = """
import math
import numpy as np

WORK = np.zeros(2)

def model(x):
    WORK[0], WORK[1] = math.exp(x[0]), float(x[1]) ** 2
    return np.array([WORK @ WORK, 2.0 * x[2]])
"""


def has_source(function):
    return find_source(function.__code__, function.__globals__) is not None


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a module as these bytes, and import it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text):
        (tmp_path / "users_model.py").write_bytes(text if type(text) is bytes else text.encode())
        importlib.invalidate_caches()
        return importlib.import_module("users_model")

    yield load
    sys.modules.pop("users_model", None)


SAVED_AS = {
    "plain": MODEL.encode(),
    "windows": b"\xef\xbb\xbf" + MODEL.replace("\n", "\r\n").encode(),
    "latin-1": ("# coding: latin-1" + MODEL.replace("WORK", "R\xc9SULTAT")).encode("latin-1"),
    "tabs and no last newline": MODEL.replace("    ", "\t").rstrip().encode(),
    "greek": MODEL.replace("WORK", "\u03c8").encode(),
    "form feed": MODEL.replace("\ndef", "\f\ndef").encode(),
}


@pytest.mark.parametrize("kind", SAVED_AS)
def test_a_file(kind, load):
    model = load(SAVED_AS[kind]).model
    assert has_source(model)
    agrees(model)


def test_a_package_in_a_zip_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped_model.py", MODEL)
    monkeypatch.syspath_prepend(tmp_path / "models.zip")
    model = importlib.import_module("zipped_model").model
    del sys.modules["zipped_model"]
    assert has_source(model)
    agrees(model)


@pytest.mark.parametrize("edit", [("2.0 *", "3.0 *"), ("exp", "sin"), ("\ndef", "\n\n\ndef"), ("):", ")")])
def test_a_file_that_was_edited_after_its_import_is_not_trusted(edit, load, tmp_path):
    model = load(MODEL).model
    (tmp_path / "users_model.py").write_text(MODEL.replace(*edit))
    linecache.clearcache()
    assert not has_source(model)
    agrees(model)


def test_a_module_that_was_reloaded(load, tmp_path):
    module = load(MODEL)
    agrees(module.model)
    (tmp_path / "users_model.py").write_text(MODEL.replace("2.0 *", "30.0 *"))
    assert has_source(importlib.reload(module).model)
    agrees(module.model)


def test_lambdas():
    first, second = lambda x: math.sin(x[0]) * x, lambda x: math.cos(x[0]) * x
    nested = (lambda k: lambda x, μ="β": k * math.exp(x[0]) * x)(2.0)
    table = {
        "long": lambda x: np.array(
            [
                float(x[0]),
                x[1] ** 2,
            ]
        ),
    }
    for f in first, second, nested, table["long"]:
        assert has_source(f)
        agrees(f)


def test_a_doctest():
    text = """
    >>> def f(x):
    ...     return math.exp(x) * x
    >>> has_source(f), has_source(lambda x: x), float(di.gradient(f, 0.0))
    (True, True, 1.0)
    """
    names = {"math": math, "di": di, "has_source": has_source}
    found = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, names, "model", None, 0))
    assert (found.failed, found.attempted) == (0, 2)


def test_a_notebook(tmp_path, monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    cells = [
        MODEL,
        "import diffiface as di\nfrom diffiface.trace.source import find_source",
        "%time y = 1\nf = lambda x: model(x).sum() * np.sum(x)\nx = np.array([0.0, 1, 2])",
        "assert all(find_source(g.__code__, globals()) for g in (f, model))\nprep = di.prepare(f, x + 1)",
        "np.testing.assert_allclose(prep.gradient(x), [12, 18, 12])",
        "def model(x):\n    return np.array([math.sin(x[0])])",
        "np.testing.assert_allclose(prep.gradient(x), [3, 0, 0])",
        "def broken(x):\n    y = math.exp(x)\n    return y + undefined_name\ndi.gradient(broken, 1.0)",
    ]
    kernel, client = manager.start_new_kernel(startup_timeout=120)
    try:
        *replies, last = [
            client.execute_interactive(
                cell, timeout=120, output_hook=lambda message: None, stop_on_error=False
            )["content"]
            for cell in cells
        ]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert [reply.get("evalue") for reply in replies] == [None] * len(replies)
    assert last["ename"] == "NameError" and "undefined_name" in last["traceback"][-2]


@pytest.mark.parametrize("way", ["-c", "-", "-i"])
def test_code_from_the_command_line(way):
    script = MODEL + "\nimport diffiface as di\nprint(di.gradient(lambda x: model(x).sum(), [0.0, 1, 2]))\n"
    command = [sys.executable, way, *[script] * (way == "-c")]
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
    assert "[2. 4. 2.]" in done.stdout, done.stderr


def test_the_source_travels_to_a_worker(tmp_path):
    namespace = {"__name__": "gone"}
    (path := tmp_path / "gone.py").write_text(MODEL)
    exec(compile(MODEL, str(path), "exec"), namespace)
    pickled = dumps(namespace["model"])
    path.unlink()
    worker = """
        import pickle, sys
        from diffiface.trace.source import find_source
        f = pickle.load(sys.stdin.buffer)
        print(find_source(f.__code__, f.__globals__).tree.name)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(worker)], input=pickled, capture_output=True)
    assert done.stdout.split() == [b"model"], done.stderr


def test_code_without_source():
    names = {}
    exec(MODEL, names)
    assert not has_source(names["model"])
    agrees(names["model"])


def test_calls_of_results_and_decorators_without_source():
    namespace = {"math": math, "np": np}
    text = """
        def twice(g):
            return lambda: 2 * g()

        def f(x):
            @twice
            @twice
            def sine():
                return math.sin(x[0])

            return np.array([sine(), twice(lambda: math.cos(x[1]))(), (lambda: math.exp(x[2]))()])
    """
    exec(textwrap.dedent(text), namespace)
    agrees(namespace["f"])


def test_a_formula_that_nests_deeply(load):
    f = load("import math\ndef f(x):\n    return " + " + ".join(["math.sin(x)"] * 600)).f
    assert_allclose(di.gradient(f, 0.0), 600)


def test_the_copy_keeps_the_meaning_of_python(load):
    module = load(
        textwrap.dedent("""
        from __future__ import annotations
        import contextlib, functools, math

        class Base:
            __scale = 2.0
            def rate(self, x: Undefined) -> Undefined:
                return self.__scale * math.exp(x)

        class Model(Base):
            @functools.cached_property
            def offset(self):
                return 0.5
            def rate(self, x, /, *rest, power=2, **named):
                total: float = super().rate(x) ** power + self.offset
                def add(term):
                    nonlocal total
                    total += term
                with contextlib.suppress(KeyError):
                    add(named["absent"])
                for first, *others in [rest]:
                    add(sum(y := v * first for v in others) + y)
                match named:
                    case {"extra": [a, b]} if a > 0:
                        add(math.hypot(a, b))
                try:
                    raise ValueError(x)
                except ValueError as error:
                    add(math.sin(error.args[0]))
                finally:
                    del rest
                return total if 0 < x < 9 else -total

        def steps(x):
            scale = yield math.cos(x[0])
            yield from (scale * math.tanh(v) for v in x)

        def f(x):
            source = steps(x)
            return Model().rate(*x[:3], extra=list(x[3:5])) * next(source) * source.send(x[5]) * x
        """)
    )
    assert all(map(has_source, [module.f, module.steps, module.Model.rate, module.Base.rate]))
    agrees(module.f)
    prep = di.prepare(lambda x: module.f(x).sum(), FIRST)
    assert_allclose(prep.value(SECOND), module.f(SECOND).sum())

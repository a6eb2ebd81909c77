"""The examples in docstrings, the README, the manual and `examples/` run, and say what is true."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import diffiface as di
import optional

ROOT = Path(__file__).parent.parent
MODULES = [module.name for module in pkgutil.walk_packages(di.__path__, "diffiface.")]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_docstrings():
    found = [test for name in MODULES for test in doctest.DocTestFinder().find(importlib.import_module(name))]
    # One without a line is NumPy's, which a property made from a NumPy function has taken over.
    results = [doctest.DocTestRunner().run(test) for test in found if test.lineno is not None]
    assert sum(result.attempted for result in results)
    assert not sum(result.failed for result in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        headings = (
            re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE) if anchor else [""]
        )
        assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    """A `python` block must run, and a `pycon` block must print what it shows. A page shares its names."""
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```(python|pycon)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        line = text.count("\n", 0, block.start(2))
        if block[1] == "python":
            exec(compile("\n" * line + block[2], page, "exec"), names)
        else:
            test = doctest.DocTestParser().get_doctest(block[2], names, page.name, str(page), line)
            runner = doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            try:
                runner.run(test, clear_globs=False)
            except doctest.DocTestFailure as failure:
                pytest.fail(f"{failure.example.source}gives\n{failure.got}and not\n{failure.example.want}")
            names = test.globs


@pytest.mark.parametrize("name", ["diffiface", *[f"diffiface.{name}" for name in di._MODULES]])
def test_the_reference_has_every_public_name(name):
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.rst"))
    listed = set(re.findall(r"^\.\. \w+:: ([\w.]+)", pages, re.MULTILINE))
    # `diffiface.errors` has no list of its own, since its classes are public in `diffiface`.
    public = getattr(importlib.import_module(name), "__all__", [])
    assert {entry for entry in listed if entry.rpartition(".")[0] == name} == {f"{name}.{n}" for n in public}


def test_the_demo_recovers_its_parameters_on_every_backend(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    demo = runpy.run_path(str(ROOT / "examples" / "demo.py"))
    demo["show_fits"]()
    rows = [
        line for line in capsys.readouterr().out.splitlines() if re.search("|".join(demo["BACKENDS"]), line)
    ]
    fitted = [[float(n) for n in re.findall(r"\d\.\d{5}", row)] for row in rows if "missing" not in row]
    count = len(set(demo["BACKENDS"]) - optional.ABSENT)
    assert_allclose(fitted, [demo["TRUTH"]] * count, atol=0.05)
    assert_allclose(fitted, [fitted[0]] * count, atol=2e-5)
    demo["show_times"](["autograd"])
    assert re.search(r"autograd +right", capsys.readouterr().out)

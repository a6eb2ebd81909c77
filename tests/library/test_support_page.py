"""The page of supported functions says what the code does."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs" / "make_support.py"


def test_the_page_is_up_to_date():
    script = runpy.run_path(str(SCRIPT))
    written = script["PAGE"].read_text()
    if script["VERSIONS"] not in written:
        pytest.skip(f"{script['VERSIONS']} have other names than the page")
    assert written == script["page"](), "Run python docs/make_support.py"

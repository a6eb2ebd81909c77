"""Sphinx's settings for the manual's site, which `make docs` builds."""

from sphinx.application import Sphinx

project = html_title = "diffiface"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_show_copyright = html_copy_source = False
smartquotes = False  # which would make a dash of the two hyphens of an option
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

myst_heading_anchors = 4  # as GitHub makes them, so that a link works both there and on the site
default_role = "code"  # so that `x` means in a docstring what it means in Markdown

napoleon_numpy_docstring = False  # the docstrings have Google's sections, such as `Args:`
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # most arguments take so many kinds of value that only words can describe them

#: The site's menu. A page that is missing from it fails the build.
MENU = {
    "Getting started": "tutorial troubleshooting",
    "Taking derivatives": "interface operators sparse complex slopes checking",
    "What your function may do": "recording control_flow solvers scipy numpy limits",
    "Fitting and sampling": "optimisers ipopt dask bridges",
    "Speed and long runs": "backends performance benchmarking long_runs",
    "API reference": "api/core api/optimize api/testing api/bench api/protocol",
    "For developers": "architecture writing_a_backend",
}


def _add_menu(app: Sphinx, page: str, source: list[str]) -> None:
    """Append the menu to the front page. In the file itself it would show as code on GitHub."""
    if page == "index":
        for caption, pages in MENU.items():
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *pages.split(), "```"]
            source[0] += "\n" + "\n".join(lines) + "\n"


def _keep_colons(app: Sphinx, kind: str, name: str, obj: object, options: object, lines: list[str]) -> None:
    """Give an attribute an empty type. Napoleon would take the words before any colon for its type."""
    if lines and kind in ("attribute", "data", "property"):
        lines[0] = f": {lines[0]}"


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", _keep_colons, priority=400)  # before Napoleon
    app.connect("source-read", _add_menu)

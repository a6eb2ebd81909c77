"""Which line of the user's code a node serves."""

from __future__ import annotations

from collections.abc import Iterator

from .core import Node, Program, Site
from .scan import scan


def every_node(program: Program) -> Iterator[Node]:
    """Those in the bodies of loops too."""
    for node in program.nodes:
        yield node
        if node.prim is scan:
            yield from every_node(node.params.body)


def sites_of(program: Program) -> dict[Node, Site]:
    """A node that a rule or a pass made on the way has no site, and takes that of a node that uses it."""
    found: dict[Node, Site] = {}
    for node in reversed(program.nodes):
        if node.prim is scan:
            found |= sites_of(node.params.body)
        if node.args and (site := node.site or found.get(node)):
            found[node] = site
            found.update({a: site for a in node.args if a.args})
    for node in program.nodes:  # such as the sum of a gradient's parts, which nothing uses
        if node not in found and (given := [found[a] for a in node.args if a in found]):
            found[node] = given[-1]
    return found

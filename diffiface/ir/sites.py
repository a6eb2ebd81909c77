"""Which line of the user's code a node serves."""

from __future__ import annotations

from .core import Node, Program, Site
from .higher_order import programs_in


def sites_of(program: Program) -> dict[Node, Site]:
    """A node that a rule or a pass made on the way has no site, and takes that of a node that uses it."""
    found: dict[Node, Site] = {}
    for node in reversed(program.nodes):
        for inner in programs_in(node):
            found |= sites_of(inner)
        if node.args and (site := node.site or found.get(node)):
            found[node] = site
            found.update({a: site for a in node.args if a.args})
    for node in program.nodes:  # such as the sum of a gradient's parts, which nothing uses
        if node not in found and (given := [found[a] for a in node.args if a in found]):
            found[node] = given[-1]
    return found

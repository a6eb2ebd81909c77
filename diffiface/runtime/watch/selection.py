"""Choosing what to watch, among all that a function has touched."""

from __future__ import annotations

import array
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ...trace.accesses import ABSENT, CARRIED
from ...trace.callers import is_library_module
from ...trace.leftovers import Leftovers
from ...trace.places import items_of
from ...trace.shadows import as_base_class, root_of
from ...trace.values import values_of
from ...trace.visits import Binding, Via, Visit
from ...trace.walk import SHORT, Walk
from ...trees import foreign
from .probes import LARGE, Probe, Probes, Schedule, Variable, array_probes, container_probes, equal_to

if TYPE_CHECKING:
    import torch

_FEW_REGIONS = 3  # that are quicker to compare one by one than a small array is as a whole


def _schedule(via: int) -> Schedule:
    return Schedule.ALWAYS if via & Via.ARGS else Schedule.LIBRARY if via & Via.LIBRARY else Schedule.NEAR


def probes_of(walk: Walk, leftovers: Leftovers) -> Probes:
    """Return a probe of each value that the function has read, and that its next call would read again."""
    probes: Probes = {}
    for key, binding in walk.bindings.items():
        if binding.is_input and key not in leftovers.places:
            probes[key] = _variable(binding)
            probes[key].is_public = not binding.visit.via & Via.INTERNAL
    for key, visit in walk.visits.items():
        if not visit.via & Via.FRESH and key not in leftovers.places:
            with suppress(Exception):  # an object that does not behave as its class suggests
                for part, probe in _contents(walk, leftovers, visit).items():
                    probes[part], probe.is_public = probe, not visit.via & Via.INTERNAL
    return probes


def _variable(binding: Binding) -> Probe:
    value, name, via = binding.visit
    is_descriptor = hasattr(type(value), "__get__")
    is_code = value is ABSENT or callable(value) or is_descriptor or isinstance(value, ModuleType)
    is_of_library = is_library_module(value) or (via & Via.INTERNAL and is_code)
    schedule = Schedule.LIBRARY if is_of_library else _schedule(via)
    return Variable(name, schedule, binding.place, bool(binding.flags & CARRIED or via & Via.INTERNAL))


def _contents(walk: Walk, leftovers: Leftovers, visit: Visit) -> Probes:
    value, name, via = visit
    key, kind, schedule = id(value), type(value), _schedule(via)
    if issubclass(kind, np.ndarray):
        return _entries(walk, leftovers, visit)
    if key in walk.read_whole:
        has_bindings = len(items_of(value)) <= SHORT and not isinstance(value, set)
        found = container_probes(name, schedule, value, has_bindings)
        for probe in found.values():
            probe.may_be_written = key in walk.accesses.changed or bool(via & (Via.OPAQUE | Via.INTERNAL))
        return found
    if kind in (bytearray, array.array):  # a view would keep it from growing
        return {key: Probe(name, schedule, equal_to(lambda: bytes(value)), 3 + len(value) // 64, True)}
    if foreign.library_of(value) == "torch":
        return {key: Probe(name, schedule, equal_to(_tensor_reader(value)), 4, True)}
    return {}


def _entries(walk: Walk, leftovers: Leftovers, visit: Visit) -> Probes:
    """Watch the entries of an array that were read before the function wrote them, if it did."""
    value, name, via = visit
    key, schedule, accesses = id(value), _schedule(via), walk.accesses
    if workspace := leftovers.workspaces.get(root := id(root_of(value))):
        numbers, inputs = workspace.numbers, workspace.inputs
        read = equal_to(lambda: numbers[inputs].tobytes())
        schedule = Schedule.LARGE if numbers.size > LARGE and schedule is Schedule.NEAR else schedule
        return {root: Probe(name, schedule, read, 20 + numbers.size // 8, True)} if inputs.any() else {}
    if accesses.starts_read.get(root) is False:
        return {}
    regions = accesses.regions.get(key, [])
    is_whole = key in accesses.contents or key in walk.read_whole
    if is_whole or (len(regions) > _FEW_REGIONS and value.size <= LARGE):
        return array_probes(key, name, schedule, value)
    probes: Probes = {}
    for region in map(values_of, regions):
        probes |= array_probes((key, repr(region)), name, schedule, _view(as_base_class(value), region))
    return probes


def _view(whole: np.ndarray, region: object) -> np.ndarray:
    """Return `whole[region]` as a view, also where that is a single entry."""
    found = whole[region]  # type: ignore[call-overload]
    if type(found) is np.ndarray and np.may_share_memory(found, whole):
        return found
    return whole[*(region if type(region) is tuple else (region,)), ...]


def _tensor_reader(tensor: torch.Tensor) -> Callable[[], object]:
    """Return something that tells the writes into a tensor. Torch counts them, but not in public."""
    try:
        _ = tensor._version
    except (AttributeError, RuntimeError):
        return lambda: tensor.numpy(force=True).tobytes()
    return lambda: tensor._version

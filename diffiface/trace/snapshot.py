"""Taking back what a function has stored in the user's objects during a run that nobody asked for."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from .accesses import ABSENT, WRITTEN, Accesses
from .callers import namespace_of
from .visits import Via
from .walk import Walk


class Snapshot:
    """The variables, attributes, dicts and lists that a function's code mentions, as they are now."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        walk = Walk(Accesses(), roots, Via.OPAQUE)
        self._values = {identity: binding.visit.value for identity, binding in walk.bindings.items()}
        own = [visit.value for visit in walk.visits.values() if not visit.via & Via.INTERNAL]
        holders = [
            *own,
            *map(namespace_of, own),
            *[binding.place.holder for binding in walk.bindings.values()],
        ]
        holders = list({id(holder): holder for holder in holders}.values())
        self._dicts = {id(holder): (holder, holder.copy()) for holder in holders if type(holder) is dict}
        self._lists = {id(holder): (holder, holder.copy()) for holder in holders if type(holder) is list}

    def restore(self, walk: Walk) -> None:
        """Undo the stores of a recording, and no others, since other threads may have made some too."""
        for identity, (place, flags, visit, _) in walk.bindings.items():
            if not flags & WRITTEN or visit.via & Via.INTERNAL:
                continue
            if id(place.holder) in self._dicts:
                holder, before = self._dicts[id(place.holder)]
                if place.key in before:
                    holder[place.key] = before[place.key]
                else:
                    holder.pop(place.key, None)
            elif self._values.get(identity, ABSENT) is not ABSENT:
                with suppress(AttributeError, LookupError, TypeError, ValueError):  # the place is read-only
                    place.put(self._values[identity])
        for key in walk.accesses.changed & self._lists.keys():
            items, earlier = self._lists[key]
            items[:] = earlier
        for key in walk.accesses.changed & self._dicts.keys():
            holder, before = self._dicts[key]
            for added in holder.keys() - before.keys():
                del holder[added]
            holder.update(before)

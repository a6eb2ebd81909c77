"""Noticing at a call that a value which the function captured has changed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from .probes import Probe
from .search import Search
from .streams import Stream


class Watch:
    """`roots` are the function and the settings that it is given, each with a name."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self._roots = list(roots)
        self._ignored: set[Hashable] = set()
        self._probes: list[Probe] = []
        #: The random generators and iterators that the function can reach. They are not checked at a call.
        self.streams: list[Stream] = []
        self.renew()

    def changed(self) -> str | None:
        """The name of something that is not as it was."""
        try:
            for read, seen in self._bindings:
                if read() is not seen:
                    break
            else:
                for read, seen in self._contents:
                    if read() != seen:
                        break
                else:
                    return None
        except Exception:
            pass
        return next((probe.name for probe in self._probes if probe.has_changed()), None)

    def renew(self) -> None:
        """For when the function has just run, so that any change is its own, and it may have read more.

        Its counts and lists would only raise false alarms. Its floats may be data that it has normalised.
        """
        self._ignored |= {
            probe.place for probe in self._probes if not probe.of_floats and probe.has_changed()
        }
        search = Search(self._roots, self._ignored)
        probes, self.streams = list(search.probes.values()), search.streams
        self._bindings = [(probe.read, probe.seen) for probe in probes if probe.is_binding]
        self._contents = [(probe.read, probe.seen) for probe in probes if not probe.is_binding]
        self._probes = probes

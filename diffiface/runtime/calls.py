"""From a call to the specialization that serves it, and from flat results to what the caller gets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from ..errors import BackendError, InputError, warn
from ..trace import NativeCode
from ..trace.recording import WITHIN, Nested, Recording
from ..trees import foreign
from ..trees.signature import Signature, name_of, signature_of
from ..trees.tree import Tree
from .arguments import stored, targets_in, unshared
from .complex_rows import with_complex_rows
from .nesting import has_tracers, inline
from .operations import LAYOUTS, OF_SCALARS, any_seed
from .request import Effort, Request
from .results import LEAF, Returns, count, y_of
from .specialization import Specialization

_KEPT = 32  # signatures


class Calls:
    """Runs the operators of one function, with a `Specialization` for each signature that it meets.

    `Prep` adds the public methods. Custom rules and bridges use this class directly.
    """

    def __init__(self, request: Request, operators: tuple[str, ...], strict: bool, effort: Effort) -> None:
        self._request, self._operators, self._strict, self._effort = request, operators, strict, effort
        scalar = not OF_SCALARS.isdisjoint(operators)
        self._returns: Returns = "scalar" if scalar else "anything" if operators == ("value",) else "arrays"
        self._first: Signature | None = None
        #: The latest comes first. The list is replaced whole, for threads' sake.
        self._specializations: list[Specialization] = []
        #: x and args, as they were prepared.
        self._example: tuple[Any, ...] = ()
        #: Whether it has been unpickled, and has not been prepared since.
        self._asleep = False
        self._reported: set[str] = set()
        #: `True` once it has been given tensors, and `False` once it has warned that a value is detached.
        self._may_cut_graphs: bool | None = None

    def _prepare(self, x: Any, args: tuple[Any, ...]) -> Self:
        within = WITHIN.get()
        if isinstance(within, str) or (within and has_tracers((x, args))):
            return self  # every call will be part of the outer derivative
        spec, leaves, effort = self._specialize(x, args)
        try:
            for operator in self._operators:
                spec.start(operator, leaves, effort, any_seed(operator))
        except Nested:
            return self
        finally:
            spec.recorded.trace = None
        self._keep(spec)
        # An optimiser may write into x. The arrays in args are not copied, since they can be large.
        own = list(map(foreign.copied, leaves[: spec.signature.n_x]))
        self._example, self._asleep = self._example or spec.signature.build(own + leaves[len(own) :]), False
        return self

    def _backend_name(self) -> str:
        backend = self._specializations[0].backend if self._specializations else self._request.backend
        return backend.name if backend else "tape"

    def _is_stale(self) -> bool:
        specs = self._specializations
        return not specs or specs[0].is_stale()

    def _expire_watches(self) -> None:
        for spec in self._specializations:
            if spec.watch:
                spec.watch.expire()

    def _wake(self) -> None:
        if self._asleep:
            self._prepare(self._example[0], self._example[1:])

    def _drop_stale(self, spec: Specialization, name: str) -> None:
        self._specializations = [other for other in self._specializations if other is not spec]
        if name not in self._reported:
            self._reported.add(name)
            warn(
                f"{name} has changed since the function was recorded, so it is recorded again. That is slow, "
                "and not every such change is seen: pass data that changes through args.",
                UserWarning,
            )

    def _specialization_at(self, x: Any, args: tuple[Any, ...]) -> tuple[Specialization, list[Any]]:
        """The specialization for a report, with the leaves as NumPy's."""
        for spec in self._specializations:
            leaves: list[Any] = []
            if spec.x.read(x, leaves) and spec.args.read(args, leaves):
                if spec.watch and (changed := spec.watch.changed()):
                    self._drop_stale(spec, changed)
                    continue
                return spec, list(map(foreign.to_numpy, leaves))
        if WITHIN.get():
            raise InputError("A report cannot be made inside a function that is being differentiated.")
        self._prepare(x, args)
        return self._specialization_at(x, args)

    def _run(
        self,
        operator: str,
        x: Any,
        args: tuple[Any, ...],
        out: Any,
        seed: Sequence[Any] = (),
        *,
        inner: bool = False,
    ) -> tuple[Tree, Sequence[Any], Tree]:
        """Run an operator. Return the tree of a gradient, the flat results, and the tree of the value."""
        if not inner and (within := WITHIN.get()):
            return self._run_within(within, operator, x, args, out, seed)
        for spec in (specs := self._specializations):
            leaves: list[Any] = []
            if spec.x.read(x, leaves) and ((not args and spec.no_args) or spec.args.read(args, leaves)):
                if spec.watch and (changed := spec.watch.changed()):
                    self._drop_stale(spec, changed)
                    continue
                if spec is not specs[0]:
                    self._keep(spec)
                effort: Effort = "lazy"
                break
        else:
            if self._asleep and not inner:
                self._prepare(x, args)
                return self._run(operator, x, args, out, seed)
            spec, leaves, effort = self._specialize(x, args)
        targets = None if out is None else targets_in(out, spec.x, leaves, "x")
        engine = spec.engines.get(operator)
        try:
            if engine is None:
                self._require_prepared(operator)
                results, form = spec.start(operator, leaves, effort, seed)
                self._keep(spec)
            else:
                results, form = engine(leaves, targets and unshared(targets, leaves), seed)
        except NativeCode as found:
            raise BackendError(
                f"{found.site or 'The function'} is written for {found.library}, but the function was "
                f"prepared as NumPy code. Prepare it with diffiface.backend({found.library!r}, native=True)."
            ) from None
        return spec.gradient, stored(results, targets) if targets else results, form

    def _run_within(
        self,
        within: Recording | str,
        operator: str,
        x: Any,
        args: tuple[Any, ...],
        out: Any,
        seed: Sequence[Any],
    ) -> tuple[Tree, Sequence[Any], Tree]:
        """Do what `_run` does, for a call from a function that is itself being differentiated."""
        self._require_prepared(operator)
        if isinstance(within, str):  # nothing that was prepared could carry the outer derivative
            once = Calls(self._request, self._operators, True, "once")
            return once._run(operator, x, args, out, seed, inner=True)
        if not has_tracers((x, args, seed, out)):
            try:
                return self._run(operator, x, args, out, seed, inner=True)
            except Nested:
                pass
        like_x, results, form = inline(within, self._request, self._returns, operator, x, args, seed)
        return (
            like_x,
            results if out is None else stored(results, targets_in(out, like_x, results, "x")),
            form,
        )

    def _all(self, operator: str, x: Any, args: tuple[Any, ...], out: Any, *seed: Any) -> list[Any]:
        """The value and then the derivatives, lowest first. The highest goes into `out`."""
        layout = LAYOUTS[operator]
        like_x, results, form = self._run(operator, x, args, out if layout[:1] == "x" else None, seed)
        like_y = y_of(form, self._request.has_aux).derivative() if "y" in layout else LEAF
        if operator in ("jacobian", "linearize"):
            results = [
                with_complex_rows(results[0], y_of(form, self._request.has_aux), results[1:]),
                *results[1:],
            ]
        if out is not None and layout[0] != "x":
            results = _into(out, results, like_y, "y" if layout[0] == "y" else f"the {operator}")
        remaining = iter(results)
        found = [(like_x if kind == "x" else like_y).build(remaining) for kind in layout]
        return [form.build(remaining), *found[::-1]]

    def _highest(self, operator: str, x: object, args: tuple[object, ...], *seed: object) -> Any:
        """Return an operator's highest derivative alone, which for `value` is the value."""
        return self._all(operator, x, args, None, *seed)[-1]

    def _require_prepared(self, operator: str) -> None:
        if operator not in ("value", *self._operators):
            raise InputError(
                f"This preparation is not for {operator}. Pass ops={[*self._operators, operator]} to prepare."
            )

    def _keep(self, spec: Specialization) -> None:
        others = [other for other in self._specializations if other is not spec]
        self._specializations = [spec, *others[: _KEPT - 1]]

    def _specialize(self, x: Any, args: tuple[Any, ...]) -> tuple[Specialization, list[Any], Effort]:
        signature, leaves = signature_of(x, args)
        if self._asleep:  # only now, since the example may have been unpickled after its preparation
            self._first = signature_of(self._example[0], self._example[1:])[0]
        first, self._first = self._first, self._first or signature
        if first and self._strict:
            first.require_same_form(signature)
        if self._may_cut_graphs is None and self._effort != "once" and signature.has_tensors:
            self._may_cut_graphs = True
        is_numpy = any(spec.is_native is False for spec in self._specializations)
        return (
            Specialization(self._request, signature, self._returns, is_numpy),
            leaves,
            "lazy" if first and not self._asleep else self._effort,
        )


def _into(out: Any, results: Sequence[Any], tree: Tree, like: str) -> Sequence[Any]:
    found = results[0]
    if not hasattr(found, "indptr"):
        return stored(results, targets_in(out, tree, results[: count(tree)], like))
    if getattr(out, "format", None) != "csr" or (out.shape, out.dtype) != (found.shape, found.dtype):
        raise InputError(
            f"out is {name_of(out)}, but it must be a CSR matrix, {name_of(found)}, as {like} is."
        )
    if out.nnz == found.nnz and out.data.size == found.nnz:
        out.data[:], out.indices[:], out.indptr[:] = found.data, found.indices, found.indptr
    else:  # the structure is that of another branch
        out.data, out.indices, out.indptr = found.data, found.indices, found.indptr
    out.has_canonical_format = True
    return [out, *results[1:]]

"""Reading the checkpoints of bigridge 0.1.0, whose state has version 1.

Every finished result is kept. Of a solve in hand, the SVD, the elastic net and completion keep all.
A ridge fit at one penalty or a kernel fit keeps its iterate as a start. The rest start again.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from bigridge.core.checkpoint import PART, State
from bigridge.fitting.cross_validation import Tuning
from bigridge.fitting.iteration import Outcome
from bigridge.fitting.records import RECORDS
from bigridge.fitting.systems import Systems


def _same_fields(name: str, *more: Any) -> Callable[..., Any]:
    return lambda **fields: RECORDS[name](*fields.values(), *more)


def _with_outcome(name: str) -> Callable[..., Any]:
    """The last two fields were the error and the iterations."""

    def build(**fields: Any) -> Any:
        *results, error, iterations = fields.values()
        return RECORDS[name](*results, Outcome(error, iterations, "cg"))

    return build


def _unpenalised(basis: np.ndarray, columns: np.ndarray, to_coefficients: np.ndarray) -> Any:
    return RECORDS["unpenalised"](basis, to_coefficients, np.zeros(columns.size))


# Any other record is read as a plain object.
OLD_RECORDS: dict[str, Any] = defaultdict(
    lambda: SimpleNamespace,
    Allowance=_same_fields("iterations"),
    Approximation=_same_fields("approximation"),
    Axis=RECORDS["axis"],
    Candidates=_same_fields("candidates"),
    Centres=_same_fields("centres"),
    ColumnSummary=_same_fields("columns"),
    Curve=_with_outcome("curve"),
    Factors=_same_fields("factors"),
    Features=_same_fields("features"),
    KernelFit=_with_outcome("kernel fit"),
    KernelFunction=_same_fields("kernel function"),
    KrylovSpace=_same_fields("krylov space"),
    Lanes=lambda **fields: Systems(**fields, index=np.arange(fields["alpha"].size)),
    PathSoFar=_same_fields("elastic net"),
    RowSizes=_same_fields("row sizes"),
    Search=_same_fields("search"),
    Side=_same_fields("factor matrix"),
    Solutions=_same_fields("solutions"),
    Sweep=_same_fields("sweep"),
    Unpenalised=_unpenalised,
)

# From a pattern for an old name to the new one. A slash leads into a part.
_RENAMED = {
    r"/(columns|unpenalised|decomposes|spectrum|coefficients|intercepts|traced|svd) 1": r"\1",
    r"/(components|column squares|ratings|biases|factors|fit) 1": r"\1",
    r"/(trial \d+)": r"\1",
    r"/(trial \d+)/allowance 1": r"\1/sweeps",
    r"/allowance 1": "sweeps",
    r"/slack 1": "probed trace",
    r"/path 1": "elastic net",
    r"/largest pull 1": "largest gradient",
    r"/fit 1/(row sizes|layout|preconditioner|features) 1": r"fit/\1",
    r"/fit 1/features 1/(centres|means) 1": r"fit/features/\1",
}


def migrate(old: State) -> State:
    new: State = {}
    for name, value in old.items():
        for pattern, renamed in _RENAMED.items():
            if match := re.fullmatch(pattern, name):
                _put(new, match.expand(renamed), value)
        if match := re.fullmatch(r"/(kfold|loo|approximate_loo|gcv) 1", name):
            new[match[1]] = Tuning(*value)
        if name.startswith("/svd 1/space of"):
            _put(new, "svd/space", replace(value[0], steps=value[1].used))

    if (solved := old.get("/solve 1")) is not None:
        new["ridge"] = solved.totals, Outcome(solved.error, solved.iterations, solved.solver)
    elif (x := _iterate_of(old, "/solve 1/")) is not None:
        *_, systems = (
            value.in_hand
            for name, value in old.items()
            if re.fullmatch(r"/solve 1/.*backlog \d", name)
        )
        form = "primal" if x.shape[1] == old["/columns 1"].squared_norms.size else "dual"
        keys = zip(systems.position.tolist(), systems.target.tolist(), strict=True)
        new["starts"] = {(form, *key): start for key, start in zip(keys, x, strict=True)}
    if (x := _iterate_of(old, "/fit 1/")) is not None:
        _put(new, "fit/start", x)
    if "/fit 1/preconditioner 1" in old:
        _put(new, "fit/rank", max(1, len(old["/fit 1/preconditioner 1"].F)))
    # Measuring again finds the heavy columns. What was made of unpenalised ones must stand, though.
    is_ridge = any(name.startswith(("/solve 1/", "/kfold 1/")) for name in old)
    if is_ridge and new["columns"].free.size == 0 and new["columns"].penalised is None:
        del new["columns"]
    return new


def kept(state: State) -> list[str]:
    """For the log."""
    names = [name for name in state if name != PART]
    return names + (kept(state[PART][1]) if PART in state else [])


def _put(state: State, path: str, value: Any) -> None:
    *parts, name = path.split("/")
    for part in parts:
        state = state.setdefault(PART, (part, {}))[1]
    state[name] = value


def _iterate_of(old: State, prefix: str) -> np.ndarray | None:
    """Refinement's solutions, with the correction that conjugate gradients had in hand."""
    for name, refinement in old.items():
        if name.startswith(prefix) and name.endswith("/refinement 1"):
            cg = old.get(name.replace("refinement 1", f"round {refinement.rounds} 1/state 1"))
            if cg is not None:
                refinement.vectors[refinement.unfinished] += cg.solutions
            return refinement.vectors
    return None

"""The command `coefficients`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bigridge import load_model
from bigridge.cli import factors
from bigridge.cli.inputs import RawFiles, StoredData, find_data
from bigridge.cli.outputs import OutputFile, check_place
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import PARQUET_SUFFIXES
from bigridge.models.evaluation import rows_to_score
from bigridge.models.inference import WithStandardErrors
from bigridge.models.linear import Linear, headings
from bigridge.models.recommender import Recommender
from bigridge.models.using import warn_if_unconverged
from bigridge.store.columns import Columns


def write_coefficients(
    model_path: str,
    out: str,
    sources: Sequence[str],
    memory_limit: str | None,
    overwrite: bool,
    **reading: Any,
) -> Result:
    """The intercept comes first. `term` tells it from a column, whatever that is called."""
    started, source = time.monotonic(), find_data(sources, "table", **reading) if sources else None
    inputs = [model_path, *(source.paths if source else ())]
    check_place(out, inputs)
    model = load_model(model_path, memory_limit=memory_limit)
    if isinstance(model, Recommender):
        if source is not None:
            raise ValueError("A recommender has no standard errors. Leave out --data.")
        warn_if_unconverged(model.convergence_)
        output = TableFile(out, inputs, factors.HEADERS, overwrite=overwrite)
        return output.result(factors.write_recommender(model, output), started)
    if not isinstance(model, Linear):
        raise ValueError(
            f"{model_path} holds a {type(model).__name__}, which has no coefficient for each "
            "column.\nGive a linear model, or a recommender."
        )
    if model._columns.variants and not out.lower().endswith((".csv", *PARQUET_SUFFIXES)):
        if source is not None:
            raise ValueError("A score file has no standard errors. For a table, end --out in .csv.")
        return _write_scores(model, OutputFile(out, inputs, overwrite=overwrite), started)
    output = TableFile(out, inputs, ["term"], overwrite=overwrite)
    # Coefficients that do not fit in memory are read from the store a slice at a time.
    coefficients, columns = model.coef_.ravel(), model._columns
    n_targets, n_columns = np.size(model.intercept_), columns.count
    errors = {} if source is None else _standard_errors(model, source, memory_limit)
    if source is None:  # `standard_errors` says so itself.
        warn_if_unconverged(model.convergence_)
    positive = Family.of(model).positive_class
    notes = {} if positive is None else {"positive_class": positive}
    others = errors | _alleles(columns)
    names = ["term", "column", *headings("coefficient", model, n_targets), *others, *notes]
    step = rows_at_once(len(names), MemoryBudget(memory_limit))

    def ids(start: int, stop: int) -> np.ndarray:
        if columns.index_base is None and columns.names is not None:
            return columns.names[start:stop]
        return (columns.index_base or 0) + np.arange(start, stop)

    def slices() -> Iterator[Slice]:
        intercepts = np.broadcast_to(model.intercept_, n_targets)[:, None]
        blanks = [np.ma.array(column[:1], mask=True) for column in (ids(0, 1), *others.values())]
        yield [np.array(["intercept"]), blanks[0], *intercepts, *blanks[1:]]
        for start in range(0, n_columns, step):
            stop = min(start + step, n_columns)
            firsts = range(0, n_targets * n_columns, n_columns)
            values = [ids(start, stop), *(coefficients[k + start : k + stop] for k in firsts)]
            values += [column[start:stop] for column in others.values()]
            yield [np.full(len(values[0]), "column"), *values]

    noted = ([*some, *(np.full(len(some[0]), x) for x in notes.values())] for some in slices())
    output.write_table(names, noted)
    return output.result({"columns": n_columns, "targets": n_targets} | notes, started)


def _alleles(columns: Columns) -> dict[str, np.ndarray]:
    """Those whose copies are counted. A covariate has none."""
    if columns.variants is None:
        return {}
    counted = columns.variants.alleles[:, 0]
    return {"allele": np.append(counted, np.zeros(columns.count - counted.size, counted.dtype))}


def _write_scores(model: Linear, output: OutputFile, started: float) -> Result:
    """For `plink2 --score`: each variant's id, an allele, and the effects of a copy of that."""
    warn_if_unconverged(model.convergence_)
    columns, budget = model._columns, MemoryBudget(model.memory_limit)
    assert columns.variants is not None
    effects = model._whole_coefficients(budget)[:, : len(columns.variants)]
    names = ["ID", "A1", *headings("coefficient", model, len(effects))]
    table = [
        np.asarray(columns.names)[: effects.shape[1]],
        columns.variants.alleles[:, 0],
        *effects,
    ]
    step = rows_at_once(len(names), budget)

    def pieces() -> Iterator[bytes]:
        yield _as_lines([["_".join(name.split()) for name in names]])
        for start in range(0, effects.shape[1], step):
            yield _as_lines(zip(*(x[start : start + step].tolist() for x in table), strict=True))

    output.write(pieces())
    return output.result({"variants": effects.shape[1], "targets": len(effects)}, started)


def _as_lines(rows: Iterable[Iterable[object]]) -> bytes:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()


def _standard_errors(
    model: Linear, source: RawFiles | StoredData, memory_limit: str | None
) -> dict[str, np.ndarray]:
    if not isinstance(model, WithStandardErrors):
        raise ValueError(
            "Standard errors are for ridge, logistic, Poisson, Gamma and Tweedie models, and this "
            f"is a {type(model).__name__}.\nLeave out --data."
        )
    model._check_has_errors()  # before the data is converted
    if isinstance(source, RawFiles):
        source.skip_rows_as_in_training(model)
    with source.opened(memory_limit, like=model) as data:
        table = model.standard_errors(rows_to_score(data))
    n_targets = np.size(model.intercept_)
    errors: dict[str, np.ndarray] = {}
    for stem in ("posterior", "sampling", "exact"):
        by_target = table[stem].to_numpy().reshape(n_targets, -1)
        errors.update(zip(headings(stem, model, n_targets), by_target, strict=True))
    return errors

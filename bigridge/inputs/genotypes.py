"""From PLINK files, and tables of traits and covariates, to a dataset that is read in place."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.core.secrets import errors_without_secrets
from bigridge.engine.dataset import Dataset
from bigridge.engine.genotypes import ABSENT, GenotypeSource, Lineup
from bigridge.engine.sources import RowSubset
from bigridge.formats.files import File, name_of
from bigridge.formats.finding import Sources, find_files
from bigridge.formats.plink.fileset import beds_among, open_filesets
from bigridge.formats.plink.people import People
from bigridge.store.anndata import Names
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.location import PathLike, split_query
from bigridge.store.variants import Variants

_UNKNOWN_ALLELES = ("0", ".")  # as PLINK writes one that nobody in the set has


@errors_without_secrets()
def open_plink(
    source: Sources,
    *,
    target_file: PathLike | None = None,
    target: Names | None = None,
    covariates: PathLike | None = None,
    memory_limit: int | str | None = None,
) -> Dataset:
    """Open PLINK's .bed, .bim and .fam where they are, without reading the genotypes.

    It has a row for each person of the .fam, and a column for each variant, which counts the copies
    of the .bim's first allele. A missing genotype is its variant's mean. A gap in a trait is NaN.

    Args:
        source: The .bed's path or fsspec URL. A glob or a list names a set for each chromosome.
        target_file: A table of traits, with FID and IID first. By default they are the .fam's.
        target: The traits to fit, by default all. Without a header they are PHENO1, PHENO2, ….
        covariates: A table like that of the traits. Its columns come after the variants, and have
            no penalty. A person who lacks one of them has no traits.
        memory_limit: Peak memory of the process, such as "2GB".
    """
    traits, others = (None if x is None else one_file(x) for x in (target_file, covariates))
    return plink_dataset(
        find_files(source), traits, others, target, None, MemoryBudget(memory_limit)
    )


def is_plink(X: Any) -> bool:
    """Whether X names .bed files."""
    paths = X if isinstance(X, list | tuple) and X else [X]
    return all(
        isinstance(path, str | os.PathLike) and split_query(str(path))[0].lower().endswith(".bed")
        for path in paths
    )


def one_file(source: Sources) -> File:
    if len(files := find_files(source)) > 1:
        raise ValueError(f"Give one table of people, and not {name_of(files)}.")
    return files[0]


def plink_dataset(
    files: list[File],
    traits_file: File | None,
    covariates_file: File | None,
    target: Names | None,
    like: Columns | None,
    budget: MemoryBudget,
) -> Dataset:
    """With `like`, the traits are by default those that it has, and the columns are its own."""
    sets, name = open_filesets(files, budget), name_of(beds_among(files))
    fam, wanted = sets.people, target.split(",") if isinstance(target, str) else target
    if traits_file is None and wanted is None:
        traits = fam
    else:
        table = People.read(traits_file or sets.fam, "PHENO", wanted, budget)
        traits = table.lined_up_with(fam)
    chosen = _traits_for(like, traits, is_given=traits is not fam, is_named=bool(wanted))
    y = {trait: traits.trait(trait) for trait in chosen}

    covariates: dict[str, np.ndarray] = {}
    if covariates_file is not None:
        table = People.read(covariates_file, "COVAR", None, budget).lined_up_with(fam)
        covariates = _encoded(table, _covariates_of(like), budget)
    values = np.reshape(list(covariates.values()), (len(covariates), len(fam.lines.cells)))
    if (is_incomplete := np.isnan(values.sum(axis=0))).any():
        values = _without_gaps(values, list(covariates), like, table.lines.name)
        if like is None:
            _leave_out(y, is_incomplete, table.lines.name)
    y = _with_values(y, traits, is_required=like is None and (traits is not fam))

    readers = {"row_ids": _row_ids(fam).view}
    if y:
        targets = np.column_stack(list(y.values()))
        readers["y"] = (targets[:, 0] if len(y) == 1 else targets).view
    source = GenotypeSource(sets.beds, values)
    check_shape(source.shape, name)
    budget.hold(values.nbytes, "Holding the covariates")
    names = np.concatenate([sets.ids, np.array(list(covariates), TEXT)])
    columns = replace(Columns.named(names), variants=Variants(sets.alleles, list(y)))
    return lined_up(Dataset(source, columns, readers, name), like)


def _traits_for(
    like: Columns | None, table: People, *, is_given: bool, is_named: bool
) -> list[str]:
    """A model is scored on its own traits, in its own order, unless the user asks for others."""
    if like is None or like.variants is None or not (trained := like.variants.traits):
        return table.names
    if {*trained} == {*table.names} or ({*trained} < {*table.names} and not is_named):
        return list(trained)
    if is_given and not is_named and len(trained) == len(table.names):
        warnings.warn(
            f"{table.lines.name}: {', '.join(table.names)} will stand for the model's "
            f"{', '.join(trained)}.",
            stacklevel=1,
        )
    return table.names if is_given else []


def _row_ids(fam: People) -> np.ndarray:
    own = fam.ids(1)
    return (own if pd.Index(own).is_unique else fam.ids()).astype(TEXT)


def _with_values(
    y: dict[str, np.ndarray], table: People, *, is_required: bool
) -> dict[str, np.ndarray]:
    """A .fam has a column for a trait even if there is none."""
    empty = [trait for trait, values in y.items() if np.isnan(values).all()]
    if empty and is_required:
        raise DataError(
            f'{table.lines.name}: "{empty[0]}" has no value for anyone who can be fitted.\n'
            "Name the other traits with target= (--target)."
        )
    return {} if len(empty) == len(y) else y


def _covariates_of(like: Columns | None) -> list[str] | None:
    if like is None or like.variants is None or like.names is None:
        return None
    return like.names[len(like.variants) :].tolist()


def _means_of(like: Columns) -> np.ndarray:
    if like.variants is None or like.variants.means is None:
        raise ValueError("To line up genotypes, like must be a fitted model or a store.")
    return like.variants.means


def _encoded(
    table: People, trained: Sequence[str] | None, budget: MemoryBudget
) -> dict[str, np.ndarray]:
    """A column of text gets "name=level" for each level but its first, or for those `trained`."""
    names = (
        trained if trained is not None else [x for own in table.names for x in _named(table, own)]
    )
    budget.require(
        3 * 8 * len(names) * len(table.lines.cells), f"Reading {len(names):,} covariates"
    )
    if trained is not None:
        _warn_of_new_levels(table, trained)
    columns = {}
    for name in names:
        category, _, level = name.partition("=")
        if name in table.names:
            columns[name] = table.numbers(name)
        elif category in table.names:
            cells = table.text(category)
            columns[name] = np.where(pd.isna(cells), np.nan, cells == level)
        else:
            raise DataError(
                f'{table.lines.name} has no column "{category}", which the model needs.'
            )
    return columns


def _warn_of_new_levels(table: People, trained: Sequence[str]) -> None:
    """The first level has no column, and is known only to sort before the others."""
    for name in table.names:
        if known := {x.removeprefix(f"{name}=") for x in trained if x.startswith(f"{name}=")}:
            others = sorted(set(table.text(name)) - {None} - known)
            if new := others[bool(others) and others[0] < min(known) :]:
                warnings.warn(
                    f'{table.lines.name}: "{name}" has levels that the model has not seen, such as '
                    f'"{new[-1]}". They count as its first level.',
                    stacklevel=1,
                )


def _named(table: People, name: str) -> list[str]:
    if not table.is_category(name):
        return [name]
    return [f"{name}={level}" for level in sorted(set(table.text(name)) - {None})[1:]]


def _without_gaps(
    values: np.ndarray, names: list[str], like: Columns | None, file_name: str
) -> np.ndarray:
    is_gap = np.isnan(values)
    if like is not None and like.variants is not None:
        count = np.count_nonzero(is_gap.any(axis=0))
        message = f"{file_name}: people who get the training mean for a covariate: {count:,}."
        warnings.warn(message, stacklevel=1)
        return np.where(is_gap, _means_of(like)[len(like.variants) :, None], values)
    if is_gap.any(axis=0).all():
        raise DataError(
            f'{file_name}: nobody has every covariate. "{names[is_gap.sum(axis=1).argmax()]}" has '
            "the most gaps.\nLeave it out."
        )
    return np.where(is_gap, np.nanmean(values, axis=1, keepdims=True), values)


def _leave_out(y: dict[str, np.ndarray], is_incomplete: np.ndarray, file_name: str) -> None:
    has_trait = np.any([~np.isnan(values) for values in y.values()], axis=0)
    if count := np.count_nonzero(is_incomplete & has_trait):
        warnings.warn(
            f"{file_name}: people left out for lacking a covariate: {count:,}.", stacklevel=1
        )
    for values in y.values():
        values[is_incomplete] = np.nan


def lined_up(data: Dataset, like: Columns | None) -> Dataset:
    """Genotypes with a model's columns, whose means stand for all that is missing or absent."""
    subset = data._source if isinstance(data._source, RowSubset) else None
    source, own = subset.parent if subset else data._source, data._columns
    if like is None or like.variants is None:
        return data
    if not isinstance(source, GenotypeSource) or source.lineup is not None:
        return data
    lineup = _match_variants(own, like, data._name)
    covariates = _match_covariates(source, own, like, data._name)
    source = GenotypeSource(source.beds, covariates, lineup)
    rows = RowSubset(source, subset.rows) if subset else source
    return Dataset(rows, like, data._readers, data._name)


def _match_variants(own: Columns, like: Columns, name: str) -> Lineup:
    ours, theirs = own.variants, like.variants
    assert ours is not None
    assert theirs is not None
    ids = [np.asarray(x.names)[: len(v)].astype(object) for x, v in ((own, ours), (like, theirs))]
    places = pd.Index(ids[0]).get_indexer(ids[1])
    found = ours.alleles[places]
    is_same, is_swapped = _agree(found, theirs.alleles), _agree(found[:, ::-1], theirs.alleles)
    n_absent = np.count_nonzero(places == ABSENT)
    places[~(is_same | is_swapped)] = ABSENT
    n_lost = np.count_nonzero(places == ABSENT)
    if n_lost == places.size:
        raise DataError(
            f'{name} has none of the model\'s variants, such as "{ids[1][0]}" with the alleles '
            f"{' and '.join(theirs.alleles[0])}.\nVariants are matched by id and alleles."
        )
    if n_lost:
        warnings.warn(
            f"{name} lacks {n_absent:,} of the model's {places.size:,} variants, and has other "
            f"alleles for {n_lost - n_absent:,}. Their training means stand in for them.",
            stacklevel=1,
        )
    return Lineup(places, is_swapped & ~is_same, _means_of(like)[: len(theirs)])


def _agree(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """In one allele at least, and in the other too unless that is unknown."""
    is_unknown = np.any([x == code for x in (found, wanted) for code in _UNKNOWN_ALLELES], axis=0)
    is_equal = found == wanted
    return is_equal.all(axis=1) | (
        (is_equal | is_unknown).all(axis=1) & (is_equal & ~is_unknown).any(axis=1)
    )


def _match_covariates(source: GenotypeSource, own: Columns, like: Columns, name: str) -> np.ndarray:
    given = dict(zip(_covariates_of(own) or (), source.covariates, strict=True))
    wanted = _covariates_of(like) or []
    means = _means_of(like)[like.count - len(wanted) :]
    if wanted and not given:
        warnings.warn(
            f"The model has covariates, and {name} comes with none, so everyone gets the "
            "training means. Give them as covariates= (--covariates).",
            stacklevel=1,
        )
        return np.repeat(means[:, None], source.shape[0], axis=1)
    for covariate in set(wanted) - given.keys():
        raise DataError(f'{name} comes without the covariate "{covariate}", which the model needs.')
    return np.reshape([given[covariate] for covariate in wanted], (len(wanted), source.shape[0]))

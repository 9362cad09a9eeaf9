"""One or several filesets: a .bed of genotypes, a .bim of variants and a .fam of people."""

import weakref
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.genotypes import HEADER, Bed, bytes_a_variant
from bigridge.engine.scratch import new_scratch
from bigridge.formats.files import File, name_of
from bigridge.formats.plink.lines import Lines, first_repeat, read_lines
from bigridge.formats.plink.people import People
from bigridge.store.arrays import TEXT
from bigridge.store.location import naming_file, split_query

_MAKE_BED = "Write it again with plink2 --make-bed."


@dataclass(frozen=True)
class Filesets:
    """The same people, with the variants of one set after those of another."""

    beds: list[Bed]
    ids: np.ndarray
    alleles: np.ndarray  # (variants, 2): the one that is counted, and the other
    fam: File
    people: People


def beds_among(files: list[File]) -> list[File]:
    """A pattern such as chr* also names the files beside them."""
    if pgen := next((file for file in files if file.suffix == ".pgen"), None):
        raise DataError(f"{pgen.name} is in PLINK 2's own format, which is not read.\n{_MAKE_BED}")
    return [file for file in files if file.suffix == ".bed"] or [
        beside(file, ".bed") if file.suffix in (".bim", ".fam") else file for file in files[:1]
    ]


def files_of_sets(files: list[File]) -> list[File]:
    return [x for bed in beds_among(files) for x in (bed, beside(bed, ".bim"), beside(bed, ".fam"))]


def beside(file: File, suffix: str) -> File:
    """The file of the same set that has this ending. It is compressed as this one is, or not."""

    def renamed(address: str, packing: str) -> str:
        path, query = split_query(address)
        stem = path[: path.lower().rindex(file.suffix)] if file.suffix else path
        return stem + suffix + packing + address[len(path) :] * bool(query)

    for packing in ("", Path(file.plain_path).suffix if file.compression else ".gz"):
        found = File(renamed(file.url, packing), file.filesystem, renamed(file.path, packing))
        with naming_file(found.name):
            if file.filesystem.exists(found.path):
                return found
    raise FileNotFoundError(
        f"{file.name} has no {suffix} file beside it.\nA PLINK fileset is a .bed, a .bim and a "
        ".fam with one name."
    )


def open_filesets(files: list[File], budget: MemoryBudget) -> Filesets:
    """All but the genotypes are read, and checked."""
    beds, bims, people = [], [], None
    for file in (files := beds_among(files)):
        _check_header(file)
        own = People.read(beside(file, ".fam"), "PHENO", None, budget)
        _check_same(own, people := people or own)
        bims.append(_read_bim(beside(file, ".bim"), budget))
        beds.append(_open_bed(file, len(bims[-1].cells), len(own.lines.cells)))
    assert people is not None
    cells = np.concatenate([bim.cells for bim in bims])
    _check_distinct(cells[:, 0], bims)
    ids, alleles = cells[:, 0].astype(TEXT), cells[:, 1:].astype(TEXT)
    budget.hold(ids.nbytes + alleles.nbytes, f"Holding the variants of {name_of(files)}")
    return Filesets(beds, ids, alleles, beside(files[0], ".fam"), people)


def _check_header(file: File) -> None:
    with file.decompressed() as stream:
        header = stream.read(len(HEADER))
    if header == HEADER[:2] + b"\0":
        raise DataError(f"{file.name} is in PLINK's early order, by person.\n{_MAKE_BED}")
    if header != HEADER:
        raise DataError(
            f"{file.name} is not a PLINK .bed file: it starts with {header.hex(' ') or 'nothing'}, "
            f"and not with the magic number {HEADER.hex(' ')}.\n{_MAKE_BED}"
        )


def _check_same(people: People, first: People) -> None:
    if people is not first and not np.array_equal(people.ids(), first.ids()):
        raise DataError(
            f"{people.lines.name} and {first.lines.name} do not list the same people in the same "
            "order.\nWrite each set again with plink2 --keep and --indiv-sort."
        )


def _read_bim(file: File, budget: MemoryBudget) -> Lines:
    def choose(first: list[str]) -> list[int]:
        if len(first) not in (5, 6):  # The position in centimorgans may be left out.
            raise DataError(
                f"{file.name} has {len(first)} columns, and a .bim has 6: chromosome, id, "
                "centimorgans, position and two alleles."
            )
        return [1, -2, -1]

    lines = read_lines(file, choose, budget)
    # A line that has lost its last allele looks like one without centimorgans.
    for row, allele in enumerate(lines.cells[:, 1]):
        if len(allele) > 1 and allele.isdecimal():
            raise DataError(
                f"{lines.place(row)} has the number {allele} where the first allele should be.\n"
                "A .bim ends with a position and two alleles. Write a missing allele as 0."
            )
    return lines


def _check_distinct(ids: np.ndarray, bims: list[Lines]) -> None:
    if repeat := first_repeat(ids):
        starts = np.cumsum([0, *(len(bim.cells) for bim in bims)])
        owners = np.searchsorted(starts, repeat, side="right") - 1
        first, second = (bims[k].place(j - starts[k]) for k, j in zip(owners, repeat, strict=True))
        raise DataError(
            f'{second}: the variant id "{ids[repeat[0]]}" is repeated from {first}.\nGive each its '
            "own with plink2 --set-all-var-ids, or drop the repeats with --rm-dup."
        )


def _open_bed(file: File, n_variants: int, n_people: int) -> Bed:
    identity, readable, scratch = file.identity, file, None
    if not _can_read_parts(file):
        scratch = new_scratch()
        readable = file.to_read_again(Path(scratch.name) / "copy.bed", seeks=True)
    size = readable.filesystem.size(readable.path)
    if size != (expected := len(HEADER) + n_variants * bytes_a_variant(n_people)):
        raise DataError(
            f"{file.name} has {size:,} bytes, but the {n_variants:,} variants of its .bim and the "
            f"{n_people:,} people of its .fam take {expected:,}.\nOne of the three is cut short, "
            "or is from another set. Copy them again."
        )
    check = partial(_check_unchanged, file, identity)
    bed = Bed(file.name, readable.filesystem, readable.path, n_variants, str(identity), check)
    if scratch is not None:
        weakref.finalize(bed, scratch.cleanup)
    return bed


def _can_read_parts(file: File) -> bool:
    if file.compression or not file.is_on_the_web:
        return not file.compression
    try:
        with file.open(cache_type="none") as stream:
            stream.seek(1)
            return stream.read(2) == HEADER[1:]
    except ValueError:  # as fsspec says that a server sends only whole files
        return False


def _check_unchanged(file: File, identity: str | None) -> None:
    if file.identity != identity:
        raise DataError(f"{file.name} was changed after it was opened.\nOpen it again.")

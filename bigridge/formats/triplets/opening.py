"""Opening tables as a log: where each starts, what its columns are, and whether they all agree."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from bigridge.core.errors import DataError
from bigridge.formats.tables.cells import match
from bigridge.formats.tables.delimited import DelimitedTable
from bigridge.formats.tables.header import counts_from_zero
from bigridge.formats.tables.table import Table, folded
from bigridge.formats.triplets.names import Kind
from bigridge.formats.triplets.options import TripletOptions
from bigridge.formats.triplets.roles import Roles, find_roles
from bigridge.formats.triplets.sample import Column, first_lines
from bigridge.formats.triplets.times import Clock, find_clock

_RARER_SEPARATORS = ("::", "\t", ",", ";", "|", " ")
_GROUPED = r"^[1-9]\d{0,2}(\.\d{3})+$"
_DECIMAL_COMMA = r"^[-+]?\d*,(\d\d?|\d{4,})$"  # Three digits may be thousands.


@dataclass(frozen=True)
class Log:
    name: str
    tables: list[tuple[Table, Roles]]
    options: TripletOptions
    names: list[str] | None  # of the ids and any values, if a header gives them
    clock: Clock | None

    @property
    def has_values(self) -> bool:
        return any(roles.value is not None for _, roles in self.tables)

    @property
    def adds(self) -> bool:
        """Whether repeats of a pair add up. If not, they may be ratings, and the latest stands."""
        return not self.has_values or self.options.values in ("counts", "any")


def open_log(tables: Iterable[Table], name: str, options: TripletOptions) -> Log:
    opened: list[tuple[Table, Roles]] = []
    first_times = None
    for table in tables:
        if opened and _is_laid_out_alike(table, opened[-1][0]):
            table.decimal = opened[-1][0].decimal
            opened.append((table, opened[-1][1]))
            continue
        table, sample = _sampled(table, options, opened[-1][0] if opened else None)
        if len(sample[0].text) == 0:
            continue
        roles = find_roles(table, sample, options)
        if table.decimal is None and not table.is_typed:
            table.decimal = _decimal_mark(table, sample, roles)
        if first_times is None and roles.time is not None:
            first_times = table.name_of(roles.time), sample[roles.time]
        opened.append((table, roles))

    names, clock = _shared_names(opened, options), None
    if first_times is not None:
        timed = ((table, roles.time) for table, roles in opened if roles.time is not None)
        clock = find_clock(*first_times, timed, options.date_format)
    return Log(name, opened, options, names, clock)


def _is_laid_out_alike(table: Table, other: Table) -> bool:
    return (table.names, table.has_header) == (other.names, other.has_header)


def _sampled(
    table: Table, options: TripletOptions, before: Table | None
) -> tuple[Table, list[Column]]:
    """Text is opened again if its separator or its first line turns out to be another thing."""
    if not isinstance(table, DelimitedTable):
        return table, first_lines(table, options.date_format)
    if table.own_width == 1 and options.dialect.separator is None:
        table = _split_otherwise(table)
    sample = first_lines(table, options.date_format)
    is_certain = options.dialect.header or options.header_rule.names or not table.has_header
    if is_certain or _has_header(table, sample[: table.own_width], options, before):
        return table, sample
    table = table.reopened(header=False)
    return table, first_lines(table, options.date_format)


def _split_otherwise(table: DelimitedTable) -> DelimitedTable:
    """No log has just one column, so separators that are too risky for other tables are tried."""
    for separator in _RARER_SEPARATORS:
        with suppress(DataError, ValueError):
            if (other := table.reopened(separator=separator)).own_width > 1:
                return other
    return table


def _has_header(
    table: Table, sample: list[Column], options: TripletOptions, before: Table | None
) -> bool:
    """For a first line of words, which may be names or may be ids."""
    trained = set(map(folded, options.trained or ()))
    are_known = [x.kind is not Kind.UNKNOWN or folded(x.name) in trained for x in sample]
    # An item or an event may be called "book" or "view", but nobody is called "user".
    has_user = any(x.kind in (Kind.USER, Kind.ID) or folded(x.name) in trained for x in sample)
    is_from_pandas = table.is_unnamed(0) or counts_from_zero(table.names)
    if (has_user and sum(are_known) >= 2) or is_from_pandas or table.own_width == 1:
        return True
    likeness = [x.is_like_its_name() for x in sample]
    if any(x.has_numbers and like is False for x, like in zip(sample, likeness, strict=True)):
        return True
    if True in likeness or (options.knows and options.knows(*table.names[:2])):
        return False
    if has_user or likeness[:2] == [False, False]:
        return True
    if before is not None and not before.has_header:
        return False
    raise DataError(
        f"{table.heading} could be a header, or a pair of ids.\n"
        "Pass header=False (--no-header) or header=True (--header)."
    )


def _decimal_mark(table: Table, sample: list[Column], roles: Roles) -> str | None:
    """A point before three digits may group thousands, if numbers without one stand beside it."""
    for j in roles.triplet:
        is_grouped, is_plain = (match(sample[j].filled, x) for x in (_GROUPED, r"^\d{1,3}$"))
        if is_grouped.any() and is_plain.any() and (is_grouped | is_plain).all():
            raise DataError(
                f'{table.name}: the point in "{sample[j].filled[is_grouped.argmax()]}", in column '
                f"{table.label(j)}, may mark decimals or thousands.\nFor decimals, pass "
                'decimal="." (--decimal .). For thousands, save the numbers without it.'
            )
    if roles.value is None:
        return None
    values = sample[roles.value].filled
    return "," if match(values, _DECIMAL_COMMA).any() and not match(values, r"\.").any() else None


def _shared_names(opened: list[tuple[Table, Roles]], options: TripletOptions) -> list[str] | None:
    names = None
    for table, roles in opened:
        first = opened[0][1]
        differences = {
            "values": (roles.value is None) != (first.value is None),
            "times": (roles.time is None) != (first.time is None),
        }
        for what in filter(differences.get, () if options.are_to_predict else differences):
            raise DataError(
                f"{table.name} and the files before it differ in having {what}.\n"
                "Give them the same columns."
            )
        if table.has_header:
            found = [table.names[j] for j in roles.triplet]
            pairs = zip(found, names := names or found, strict=False)
            if any(folded(ours) != folded(theirs) for ours, theirs in pairs):
                raise DataError(
                    f"{table.name} has the columns {', '.join(found)} where the files before it "
                    f"have {', '.join(names)}.\nName the columns with triplets= (--triplets)."
                )
    return names

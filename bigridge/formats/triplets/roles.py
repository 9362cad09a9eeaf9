"""Which of a log's columns hold the user, the item, the value and the time.

Names decide first, then content, and position last. What is still unclear is refused.
"""

from collections.abc import Iterable
from typing import NamedTuple

from bigridge.core.errors import DataError
from bigridge.formats.tables.dialect import SEPARATOR_ADVICE
from bigridge.formats.tables.table import Table
from bigridge.formats.triplets.names import Kind
from bigridge.formats.triplets.options import NO_TIME, TripletOptions, no_ratings
from bigridge.formats.triplets.sample import Column

_MOST_COLUMNS = 5  # Ratings often come with a time, and little else.
_MOST_SHOWN = 20
_IDS = (Kind.USER, Kind.ITEM, Kind.ID)
_VALUES = (Kind.RATING, Kind.COUNT)


class Roles(NamedTuple):
    """Positions in a table."""

    row: int
    column: int
    value: int | None
    time: int | None

    @property
    def triplet(self) -> list[int]:
        return [j for j in self[:3] if j is not None]

    @property
    def positions(self) -> list[int]:
        return list(dict.fromkeys(j for j in self if j is not None))


def find_roles(table: Table, sample: list[Column], options: TripletOptions) -> Roles:
    choice = _Choice(table, sample, options)
    roles = choice.given() if options.columns else choice.found()
    if roles.value is None and options.values == "ratings":
        raise no_ratings(table.heading)
    return roles


def is_of_pairs(options: TripletOptions) -> bool:
    """Whether the log is for a model that was fitted without values."""
    return not options.columns and len(options.trained or ()) == 2


class _Choice:
    """Columns leave `_free` as they get their roles."""

    def __init__(self, table: Table, sample: list[Column], options: TripletOptions) -> None:
        self._table, self._sample, self._options = table, sample, options
        self._free = [j for j, x in enumerate(sample) if x.name.strip() or not x.is_empty]
        self._take(
            *(j for j, x in enumerate(sample[3:], 3) if x.kind is Kind.UNKNOWN and x.is_blank)
        )
        self._time = None
        if options.time_column is not None:
            advice = "Give time= (--time) another name, or a position from 0."
            self._time = table.position(options.time_column, advice)
            self._take(self._time)

    def given(self) -> Roles:
        advice = "Give triplets= (--triplets) other names, or positions from 0."
        found = [self._table.position(column, advice) for column in self._options.columns or ()]
        if len({*found, self._time}) <= len(found):
            raise DataError(
                f"{self._table.heading}: triplets (--triplets) and time (--time) name one column "
                "twice."
            )
        self._take(*found)
        value = found[2] if len(found) == 3 else None
        return Roles(found[0], found[1], value, self._chosen_time(self._times()))

    def found(self) -> Roles:
        user, item = self._trained(0), self._trained(1)
        if user is None or item is None:
            user, item = self._named(Kind.USER), self._named(Kind.ITEM)
        self._take(user, item)
        value = self._trained(2)
        self._take(value)
        times = self._times()
        if user is None or item is None:
            user, item = self._by_position(user, item, times)
            self._take(user, item)
            times = [j for j in times if j in self._free]
        self._take(*times)
        if self._options.values == "any":
            value = None
        elif value is None:
            value = self._value(user, item)
        return Roles(user, item, value, self._chosen_time(times))

    def _take(self, *positions: int | None) -> None:
        self._free = [j for j in self._free if j not in positions]

    def _of_kind(self, *kinds: Kind) -> list[int]:
        return [j for j in self._free if self._sample[j].kind in kinds]

    def _best(self, positions: list[int]) -> list[int]:
        least = min((self._sample[j].rank for j in positions), default=0)
        return [j for j in positions if self._sample[j].rank == least]

    def _named(self, kind: Kind) -> int | None:
        best = self._best(self._of_kind(kind))
        return best[0] if len(best) == 1 else None

    def _trained(self, role: int) -> int | None:
        names = self._options.trained or ()
        if role >= len(names) or not self._table.has_header:
            return None
        return next((j for j in self._table.matches(names[role]) if j in self._free), None)

    def _times(self) -> list[int]:
        """All that could be the time, and so are no counts."""
        named = (j for j in self._of_kind(Kind.TIME) if self._sample[j].has_numbers)
        others = self._of_kind(Kind.TIME, Kind.MOMENT, Kind.UNKNOWN)
        return sorted({*named, *(j for j in others if self._sample[j].has_moments)})

    def _chosen_time(self, times: list[int]) -> int | None:
        if self._time is not None or self._options.time == NO_TIME:
            return self._time
        times = [j for j in times if not self._sample[j].is_empty]
        for kind in (Kind.TIME, Kind.MOMENT, Kind.UNKNOWN):
            best = self._best([j for j in times if self._sample[j].kind is kind])
            # Some logs give one time twice, for machines and for people.
            best = [j for j in best if not self._sample[j].has_dates] or best
            if len(best) > 1:
                raise DataError(
                    f"{self._table.heading}: the time could be in {self._listed(best)}.\n"
                    'Name its column with time= (--time), or pass time="none" (--time none).'
                )
            if best:
                return best[0]
        return None

    def _by_position(self, user: int | None, item: int | None, times: list[int]) -> tuple[int, int]:
        """The first two columns that can hold ids, if no later one is as likely."""
        table, sample, named = self._table, self._sample, {user, item} - {None}
        if table.own_width > 2 and table.is_unnamed(0):
            if not named or sample[0].has_repeats:
                raise self._unclear("the first column has no name, so it may only number the lines")
            self._take(0)
        first, second, *others = self._id_columns([j for j in named if j is not None], times)
        self._check_is_no_table([j for j in (first, second) if j not in named])
        rivals = [j for j in others if sample[j].kind in _IDS or not sample[j].has_numbers]
        if (rivals and table.has_header) or not named <= {first, second}:
            missing = " and the ".join(["user"] * (user is None) + ["item"] * (item is None))
            raise self._unclear(f"it is unclear where to find the {missing}")
        # Between two columns of items, such as a product and one bought with it, order decides.
        is_turned = (first == item and sample[second].kind is not Kind.ITEM) or (
            second == user and sample[first].kind is not Kind.USER
        )
        return (second, first) if is_turned else (first, second)

    def _id_columns(self, named: list[int], times: list[int]) -> list[int]:
        """Those that could be, in order. Less likely ones count only if there are too few."""
        likely = self._of_kind(*_IDS, Kind.UNKNOWN, Kind.MOMENT)
        in_front = sorted([*named, *likely])[:2]
        for j in times:
            # A long number in an id's place is an id, unless it may be the only time.
            if j in in_front and self._sample[j].kind is Kind.UNKNOWN:
                if not self._sample[j].has_numbers or self._sample[j].has_dates:
                    continue
                if len(likely) + len(named) > 2 and set(times) <= set(in_front):
                    raise self._unclear(f"column {self._table.label(j)} could hold ids or times")
                times = [k for k in times if k != j]
        found = [*named, *(j for j in likely if j not in times)]
        spare = self._of_kind(Kind.DETAIL) + self._of_kind(Kind.TIME, Kind.MOMENT, Kind.UNKNOWN)
        found += [j for j in spare if j not in found and not self._sample[j].has_dates][
            : max(0, 2 - len(found))
        ]
        if len(found) < 2:
            advice = self._table.remedies["triplets"] if self._table.is_typed else SEPARATOR_ADVICE
            raise DataError(
                f"{self._table.heading} has only {self._listed(range(self._table.width))}, and a "
                f"log needs two columns of ids.\n{advice.removesuffix('.')}."
            )
        return sorted(found)

    def _check_is_no_table(self, ids: list[int]) -> None:
        """Refuse to take the first columns of what looks like a table of features."""
        table, options = self._table, self._options
        if options.trained or options.dialect.format in ("triplets", "clicks"):
            return
        if measured := [j for j in ids if self._sample[j].has_fractions]:
            reason = f"column {table.label(measured[0])} holds fractions, which are hardly ids"
        elif table.own_width > _MOST_COLUMNS and len(ids) == 2 and not options.knows:
            reason = f"it has {table.own_width:,} columns"
        else:
            return
        raise DataError(
            f"{table.name} may not hold triplets, as {reason}.\nIf it is a table of features, pass "
            'target= (--target) or format="table" (--format table). If not: '
            f"{table.remedies['triplets']}."
        )

    def _value(self, user: int, item: int) -> int | None:
        options, sample = self._options, self._sample
        if is_of_pairs(options):  # Its counts only say whether there was a click.
            return self._named(Kind.COUNT)
        wanted = {"ratings": Kind.RATING, "counts": Kind.COUNT}.get(options.values or "")
        wanted = Kind.RATING if options.are_to_predict else wanted
        each_kind = [self._best(self._of_kind(kind)) for kind in _VALUES if wanted in (kind, None)]
        best = [j for found in each_kind for j in found] or self._best(self._of_kind(*_VALUES))
        unnamed = self._of_kind(Kind.UNKNOWN, Kind.MOMENT)
        if not self._table.has_header:
            best = unnamed[:1]
        elif not best:
            best = [j for j in unnamed if sample[j].has_numbers]
            best = best or (unnamed[:1] if options.values == "ratings" else [])
        if len(best) > 1 and options.are_to_predict:
            return None
        if len(best) > 1:
            raise self._unclear(f"the values could be in {self._listed(best)}", user, item, best[0])
        if best and sample[best[0]].kind not in _VALUES and wanted is not Kind.RATING:
            is_alone = not self._table.has_header or len(self._free) == 1 + len(
                self._of_kind(Kind.LINE)
            )
            if not is_alone or sample[best[0]].follows_from([sample[user], sample[item]]):
                reason = f"column {self._table.label(best[0])} may hold values, or something else"
                raise self._unclear(reason, user, item, best[0])
        return best[0] if best else None

    def _unclear(self, reason: str, *guess: int) -> DataError:
        table = self._table
        guess = guess or tuple(range(int(table.is_unnamed(0)), table.width))[:3]
        examples = ['"' + ",".join(map(table.name_of, guess[:n])) + '"' for n in (3, 2)]
        shown = (
            f"{table.label(j)} ({x.filled[0].as_py()[:20] if len(x.filled) else 'empty'})"
            for j, x in enumerate(self._sample[:_MOST_SHOWN])
        )
        return DataError(
            f"{table.heading}: {reason}. The columns are {', '.join(shown)}"
            f"{' and more' * (table.width > _MOST_SHOWN)}.\n{table.remedies['triplets']}, such as "
            f"{examples[0]}, or {examples[1]} for clicks without counts."
        )

    def _listed(self, positions: Iterable[int]) -> str:
        labels = list(map(self._table.label, positions))[:_MOST_SHOWN]
        return "column " + " or ".join(labels)

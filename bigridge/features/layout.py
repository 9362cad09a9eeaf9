"""Where each file of a table has its targets, weights, ids, groups and features."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations, product

from bigridge.core.errors import DataError
from bigridge.features.options import FIELD_ROLES, KIND_ROLES, ROLES, TableOptions
from bigridge.formats.tables.cells import as_text, is_blank
from bigridge.formats.tables.table import STORED_INDEX, Table
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_MAY_SHARE = {("id", "group"), ("target", "categorical"), *product(("group", "drop"), KIND_ROLES)}


@dataclass(frozen=True)
class Layout:
    """Positions in one table."""

    table: Table
    features: list[int]  # in the same order for every file
    roles: dict[str, list[int]]  # for each of `ROLES`

    def names(self, positions: list[int]) -> list[str]:
        return list(map(self.table.name_of, positions))

    def field_names(self) -> dict:
        """As keywords of `Encoding`."""
        names = {role: self.names(self.roles[role]) for role in FIELD_ROLES if self.roles[role]}
        return {role: found if role == "target" else found[0] for role, found in names.items()}


def training_layouts(tables: list[Table], options: TableOptions) -> list[Layout]:
    """The first table says which columns there are. The others may have them in another order."""
    first, *others = (_layout_of(table, options) for table in tables)
    return [first, *(_lined_up(layout, first) for layout in others)]


def layouts_like(tables: list[Table], options: TableOptions, like: Columns) -> list[Layout]:
    """A column that is not a feature is read only if every table has it."""
    layouts = [_layout_like(table, options, like) for table in tables]
    lacking: dict = {role: [] for role in FIELD_ROLES if not all(x.roles[role] for x in layouts)}
    return [replace(layout, roles=layout.roles | lacking) for layout in layouts]


def feature_names(columns: Columns) -> list[str]:
    """The table's columns that these were made from, in the order of their kinds."""
    if columns.names is None or columns.names.dtype != TEXT:
        return []
    encoding = columns.encoding or Encoding(columns.count)
    return columns.names[: encoding.n_numbers].tolist() + encoding.encoded_columns


def _layout_of(table: Table, options: TableOptions) -> Layout:
    roles = _given_roles(table, options)
    for pair in combinations(ROLES, 2):
        if pair not in _MAY_SHARE and (shared := set(roles[pair[0]]) & set(roles[pair[1]])):
            raise DataError(
                f"{table.heading}: column {table.label(min(shared))} is given to both "
                f"--{pair[0]} and --{pair[1]}.\nLeave one out."
            )
    taken = {j for j, name in enumerate(table.names) if STORED_INDEX.fullmatch(name)}
    taken.update(*(roles[role] for role in FIELD_ROLES))
    taken = taken.difference(*(roles[role] for role in KIND_ROLES)).union(
        roles["drop"], roles["target"]
    )
    unnamed = [j for j in range(table.width) if j not in taken and table.is_unnamed(j)]
    _check_empty(table, unnamed)
    layout = Layout(table, sorted(set(range(table.width)).difference(taken, unnamed)), roles)
    if not layout.features:
        raise DataError(
            f"{table.heading} has no column left to be a feature.\n"
            "If the separator was misjudged, pass separator= (--separator)."
        )
    [(name, count)] = Counter(layout.names(layout.features)).most_common(1)
    if count > 1:
        raise DataError(f'{table.heading} has {count} columns named "{name}".\nRename or drop one.')
    return layout


def _lined_up(layout: Layout, first: Layout) -> Layout:
    table = layout.table
    for role in FIELD_ROLES:  # A position may mean another column in each file.
        ours, theirs = (", ".join(x.names(x.roles[role])) for x in (layout, first))
        if ours.casefold() != theirs.casefold():
            raise DataError(
                f"{table.heading}: the {role} is {ours}, and in {first.table.name} it is "
                f"{theirs}.\nGive every file a header, and {role}= (--{role}) a name."
            )
    advice = f"Give it the same columns as {first.table.name}."
    features = _find_each(table, first.names(first.features), advice)
    if extra := set(layout.features) - set(features):
        raise DataError(
            f"{table.heading} has a column {table.label(min(extra))}, and {first.table.name} has "
            "not.\nGive every file the same columns."
        )
    return replace(layout, features=features)


def _layout_like(table: Table, options: TableOptions, like: Columns) -> Layout:
    """The training data's features must be there. Its other columns may be, and so may new ones."""
    if not (features := feature_names(like)):
        layout = _layout_of(table, options)
        if len(layout.features) != like.count:
            raise DataError(
                f"{table.heading} has {len(layout.features):,} features, and the training data had "
                f"{like.count:,}, without names.\nGive the same columns in the same order, and "
                "name any others with target= (--target), id= (--id) or drop= (--drop)."
            )
        return layout
    encoding = like.encoding or Encoding(like.count)
    single = {role: getattr(encoding, role) for role in FIELD_ROLES[1:]}
    fields = {"target": encoding.target} | {role: [x] if x else [] for role, x in single.items()}
    if not table.has_header:
        moved = _positions_without_header(table, encoding)
        features = [moved[name] for name in features]
        fields = {role: [moved[x] for x in names if x in moved] for role, names in fields.items()}
    roles = _given_roles(table, options)
    advice = "The model was fitted on it, so give it as in the training data."
    feature_at = dict(zip(_find_each(table, features, advice), features, strict=True))
    for role, names in fields.items():
        if not roles[role] and all(map(table.matches, names)):
            found = {table.position(name, "Rename one of them."): name for name in names}
            # A feature "y" does not stand in for an absent target "Y".
            if len(found) == len(names) and all(
                feature_at.get(j, x) == x for j, x in found.items()
            ):
                roles[role] = list(found)
    if encoding.offset is not None and not roles["offset"] and table.needs_offset:
        table.position(encoding.offset, "It is the model's offset. Give it, if only as zeros.")
    return Layout(table, list(feature_at), roles)


def _given_roles(table: Table, options: TableOptions) -> dict[str, list[int]]:
    roles = {}
    for role in ROLES:
        given = options.roles.get(role, ())
        if len(given) > 1 and table.matches(whole := ",".join(map(str, given))):
            given = (whole,)  # It is one name, with commas in it.
        advice = f"Give {role}= (--{role}) another name, or a position from 0."
        columns = (
            int(x) if isinstance(x, str) and x.strip().isdecimal() and not table.matches(x) else x
            for x in given
        )
        roles[role] = list(dict.fromkeys(table.position(column, advice) for column in columns))
    return roles


def _find_each(table: Table, names: list[str], advice: str) -> list[int]:
    """Names that differ only in case need a column each."""
    found: dict[int, str] = {}
    for name in names:
        if (j := table.position(name, advice)) in found:
            raise DataError(
                f'{table.heading} has one column for "{found[j]}" and "{name}".\n{advice}'
            )
        found[j] = name
    return list(found)


def _check_empty(table: Table, unnamed: list[int]) -> None:
    """Spreadsheets leave empty columns beside a table, and only those may have no name."""
    for batch in table.batches(unnamed) if unnamed else ():
        for j, cells in batch.cells.items():
            if not is_blank(as_text(cells)).all():
                raise DataError(
                    f"{table.heading}: column {j} has no name, so it may only number the lines.\n"
                    f"Name it, or {table.remedies['drop unnamed'].format(j)}."
                )


def _positions_without_header(table: Table, encoding: Encoding) -> dict[str, str]:
    """Where the training files' columns are in a file that may lack the targets."""
    if (width := encoding.headerless_width) is None:
        raise DataError(f"{table.heading}: the training data had names, so a header is needed.")
    kept = [x for x in map(str, range(width)) if table.width == width or x not in encoding.target]
    if table.width != len(kept):
        raise DataError(
            f"{table.heading} has {table.width:,} columns, and the training data had {width:,}.\n"
            "Without a header, give the same columns in the same order, with or without the target."
        )
    return {name: str(j) for j, name in enumerate(kept)}

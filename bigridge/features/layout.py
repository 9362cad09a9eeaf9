"""Where each file of a table has its targets, weights, ids, groups and features."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations, product

from bigridge.core.errors import DataError
from bigridge.features.options import FIELD_ROLES, KIND_ROLES, ROLES, TableOptions
from bigridge.formats.tables.table import Table
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_EXCLUSIVE = (*FIELD_ROLES, "drop", *KIND_ROLES)
_MAY_SHARE = {("id", "group"), ("target", "categorical"), *product(("group", "drop"), KIND_ROLES)}


@dataclass(frozen=True)
class Layout:
    """Positions in one table."""

    table: Table
    features: dict[str, int]  # by their names in the training data
    roles: dict[str, list[int]]  # for each of `ROLES`
    unused: list[str] = field(default_factory=list)  # among the features: read only as the time

    def names(self, role: str) -> list[str]:
        return list(map(self.table.name_of, self.roles[role]))

    def field_names(self) -> dict:
        """As keywords of `Encoding`."""
        names = {role: self.names(role) for role in FIELD_ROLES if self.roles[role]}
        return {role: found if role == "target" else found[0] for role, found in names.items()}

    def number_fields(self, role: str) -> dict[str, int]:
        """Under keys that stay the same whatever a new table calls them."""
        return {f"--{role} {k}": j for k, j in enumerate(self.roles[role])}

    @property
    def columns(self) -> dict[str, int]:
        """All whose spelling matters."""
        fields = map(self.number_fields, ("target", "weight", "offset", "exposure"))
        return self.features | {key: j for some in fields for key, j in some.items()}

    def heading_of(self, name: str) -> str:
        """For a message."""
        return f"{self.table.name}: column {self.table.label(self.columns[name])}"


def training_layouts(tables: list[Table], options: TableOptions) -> list[Layout]:
    """The first table says which columns there are. The others may have them in another order."""
    first, *others = (_layout_of(table, options) for table in tables)
    return [first, *(_lined_up(layout, first) for layout in others)]


def layouts_like(tables: list[Table], options: TableOptions, like: Columns) -> list[Layout]:
    """A column that is not a feature is read only if every table has it."""
    layouts = [_layout_like(table, options, like) for table in tables]
    lacking: dict = {role: [] for role in FIELD_ROLES if not all(x.roles[role] for x in layouts)}
    return [replace(layout, roles=layout.roles | lacking) for layout in layouts]


def _layout_of(table: Table, options: TableOptions) -> Layout:
    roles = _given_roles(table, options)
    for pair in combinations(_EXCLUSIVE, 2):
        if pair not in _MAY_SHARE and (shared := set(roles[pair[0]]) & set(roles[pair[1]])):
            raise DataError(
                f"{table.heading}: column {table.label(min(shared))} is given to both "
                f"--{pair[0]} and --{pair[1]}.\nLeave one out."
            )
    taken = set(table.incidental).union(*(roles[role] for role in FIELD_ROLES))
    taken = taken.difference(*(roles[role] for role in KIND_ROLES))
    taken.update(roles["drop"], roles["target"])
    for role in ("splines", "cross"):
        if shared := taken.intersection(roles[role]):
            raise DataError(
                f"{table.heading}: column {table.label(min(shared))} is no feature, so it cannot "
                f"be given to {role}= (--{role})."
            )
    if len(taken) == table.width:
        raise DataError(
            f"{table.heading} has no column left to be a feature.\n"
            "If the separator was misjudged, pass separator= (--separator)."
        )
    positions = [j for j in range(table.width) if j not in taken or j in roles["time"]]
    [(name, count)] = Counter(map(table.name_of, positions)).most_common(1)
    if count > 1:
        raise DataError(f'{table.heading} has {count} columns named "{name}".\nRename or drop one.')
    unused = [table.name_of(j) for j in roles["time"] if j in taken]
    return Layout(table, {table.name_of(j): j for j in positions}, roles, unused)


def _lined_up(layout: Layout, first: Layout) -> Layout:
    table = layout.table
    for role in FIELD_ROLES:  # A position may mean another column in each file.
        ours, theirs = (", ".join(x.names(role)) for x in (layout, first))
        if ours.casefold() != theirs.casefold():
            raise DataError(
                f"{table.heading}: the {role} is {ours}, and in {first.table.name} it is "
                f"{theirs}.\nGive every file a header, and {role}= (--{role}) a name."
            )
    advice = f"Give it the same columns as {first.table.name}."
    features = _find_each(table, list(first.features), advice)
    if extra := set(layout.features.values()) - set(features):
        raise DataError(
            f"{table.heading} has a column {table.label(min(extra))}, and {first.table.name} has "
            "not.\nGive every file the same columns."
        )
    return replace(layout, features=dict(zip(first.features, features, strict=True)))


def _layout_like(table: Table, options: TableOptions, like: Columns) -> Layout:
    """The training data's features must be there. Its other columns may be, and so may new ones."""
    if not (features := like.needed_columns):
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
    written = features
    if not table.has_header:
        moved = _positions_without_header(table, encoding)
        written = [moved[name] for name in features]
        fields = {role: [moved[x] for x in names if x in moved] for role, names in fields.items()}
    roles = _given_roles(table, options)
    advice = "The model was fitted on it, so give it as in the training data."
    feature_at = dict(zip(_find_each(table, written, advice), written, strict=True))
    for role, names in fields.items():
        if not roles[role] and all(map(table.matches, names)):
            found = {table.position(name, "Rename one of them."): name for name in names}
            # A feature "y" does not stand in for an absent target "Y".
            if len(found) == len(names) and all(
                feature_at.get(j, x) == x for j, x in found.items()
            ):
                roles[role] = list(found)
    if roles["offset"] and roles["exposure"]:
        role, flag = ("exposure", "offset") if encoding.exposure else ("offset", "exposure")
        raise DataError(
            f"{table.heading}: column {table.label(roles[role][0])} is the {role}, as in "
            f"training.\nLeave out {flag}= (--{flag})."
        )
    return Layout(table, dict(zip(features, feature_at, strict=True)), roles)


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
        positions = [table.position(column, advice) for column in columns]
        roles[role] = positions if role == "cross" else list(dict.fromkeys(positions))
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

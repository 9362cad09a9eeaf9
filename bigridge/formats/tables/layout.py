"""Where each sheet of a table has its targets, weights, ids, groups and features."""

from collections import Counter
from dataclasses import dataclass

from bigridge.core.errors import DataError
from bigridge.formats.sheets.cells import as_text, is_blank
from bigridge.formats.sheets.sheet import Sheet, is_unnamed, tidy
from bigridge.formats.tables.options import FIELD_ROLES, ROLES, Column, TableOptions, is_position
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_MAY_SHARE = ({"id", "group"}, {"group", "categorical"}, {"drop", "categorical"})


@dataclass(frozen=True)
class Layout:
    """Positions in one sheet."""

    sheet: Sheet
    features: list[int]  # in the same order for every sheet of a table
    roles: dict[str, list[int]]  # for each of `ROLES`

    def names(self, positions: list[int]) -> list[str]:
        names = self.sheet.names
        return [(names and tidy(names[j])) or str(j) for j in positions]


def training_layouts(sheets: list[Sheet], options: TableOptions) -> list[Layout]:
    """The first sheet says which columns there are. The others may have them in another order."""
    layouts = [_own_layout(sheet, options) for sheet in sheets]
    first = layouts[0]
    names = first.names(first.features)
    for i, layout in enumerate(layouts[1:], 1):
        sheet = layout.sheet
        for role in FIELD_ROLES:
            _check_same_role(layout, first, role)
        advice = f"Give it the same columns as {first.sheet.name}."
        features = _find_each(sheet, names, advice)
        if extra := set(layout.features) - set(features):
            raise DataError(
                f"{sheet.top} has a column {sheet.label(min(extra))}, and {first.sheet.name} has "
                "not.\nGive every file the same columns."
            )
        layouts[i] = Layout(sheet, features, layout.roles)
    return layouts


def layout_like(sheet: Sheet, options: TableOptions, like: Columns) -> Layout:
    """The training data's features must be there. Its other columns may be, and so may new ones."""
    encoding = like.encoding or Encoding(like.count)
    if not has_names(like):
        layout = _own_layout(sheet, options)
        if len(layout.features) != like.count:
            raise DataError(
                f"{sheet.top} has {len(layout.features):,} features, and the training data had "
                f"{like.count:,}, without names.\nGive the same columns in the same order, and "
                "name any others with target= (--target), id= (--id) or drop= (--drop)."
            )
        return layout
    names, features = training_roles(encoding), feature_names(like)
    if sheet.names is None and encoding.headerless_width:
        features, names = _renumbered(sheet, features, names, encoding.headerless_width)
    elif sheet.names is None:
        raise DataError(f"{sheet.top}: the training data had names, so a header is needed.")
    roles = _given_roles(sheet, options)
    advice = "The model was fitted on it, so give it as in the training data."
    feature_at = dict(zip(_find_each(sheet, features, advice), features, strict=True))
    for role in FIELD_ROLES:
        if not roles[role] and all(_has(sheet, name) for name in names[role]):
            found = {_find(sheet, name, "Rename one of them."): name for name in names[role]}
            # A feature "y" does not stand in for an absent target "Y".
            if all(feature_at.get(j, name) == name for j, name in found.items()):
                roles[role] = list(found) if len(found) == len(names[role]) else []
    return Layout(sheet, list(feature_at), roles)


def has_names(columns: Columns) -> bool:
    return columns.names is not None and columns.names.dtype == TEXT


def feature_names(columns: Columns) -> list[str]:
    """The table's columns that these were made from: those of numbers, then those of text."""
    if columns.names is None or not has_names(columns):
        return []
    encoding = columns.encoding or Encoding(columns.count)
    return columns.names[: encoding.n_numbers].tolist() + encoding.text_columns


def training_roles(encoding: Encoding) -> dict[str, list[str]]:
    single = {"weight": encoding.weight, "id": encoding.id, "group": encoding.group}
    return {"target": encoding.target} | {k: [x] if x else [] for k, x in single.items()}


def _own_layout(sheet: Sheet, options: TableOptions) -> Layout:
    roles = _given_roles(sheet, options)
    _check_one_role_each(sheet, roles)
    taken = {j for role in (*FIELD_ROLES, "drop") for j in roles[role]} | sheet.line_numbers
    taken -= set(roles["categorical"]) - set(roles["drop"])
    features = [j for j in range(sheet.width) if j not in taken]
    if sheet.names is not None:
        unnamed = [j for j in features if is_unnamed(sheet.names[j])]
        _check_empty(sheet, unnamed)
        features = sorted(set(features) - set(unnamed))
    layout = Layout(sheet, features, roles)
    if not features:
        raise DataError(
            f"{sheet.top} has no column left to be a feature.\n"
            "If the separator was misjudged, pass separator= (--separator)."
        )
    [(name, count)] = Counter(layout.names(features)).most_common(1)
    if count > 1:
        raise DataError(f'{sheet.top} has {count} columns named "{name}".\nRename or drop one.')
    return layout


def _given_roles(sheet: Sheet, options: TableOptions) -> dict[str, list[int]]:
    roles = {}
    for role in ROLES:
        columns = options.roles.get(role, ())
        whole = ",".join(map(str, columns))
        if len(columns) > 1 and sheet.matches(whole):  # one name, with commas in it
            columns = (whole,)
        advice = f"Give {role}= (--{role}) another name, or a position from 0."
        roles[role] = list(dict.fromkeys(_position(sheet, column, advice) for column in columns))
    return roles


def _position(sheet: Sheet, column: Column, advice: str) -> int:
    if isinstance(column, str) and is_position(column) and not sheet.matches(column):
        column = int(column)
    return sheet.position(column, advice)


def _has(sheet: Sheet, name: str) -> bool:
    """Whether a name that `Layout.names` gave is there. A column without one has its position."""
    if sheet.matches(name):
        return True
    is_inside = is_position(name) and int(name) < sheet.width
    return is_inside and (sheet.names is None or not sheet.names[int(name)].strip())


def _find(sheet: Sheet, name: str, advice: str) -> int:
    return _position(sheet, name, advice) if _has(sheet, name) else sheet.position(name, advice)


def _find_each(sheet: Sheet, names: list[str], advice: str) -> list[int]:
    """Names that differ only in case need a column each."""
    found: dict[int, str] = {}
    for name in names:
        if (j := _find(sheet, name, advice)) in found:
            raise DataError(f'{sheet.top} has one column for "{found[j]}" and "{name}".\n{advice}')
        found[j] = name
    return list(found)


def _check_one_role_each(sheet: Sheet, roles: dict[str, list[int]]) -> None:
    held: dict[int, list[str]] = {}
    for role, positions in roles.items():
        for j in positions:
            held.setdefault(j, []).append(role)
            if len(held[j]) > 1 and set(held[j]) not in _MAY_SHARE:
                raise DataError(
                    f"{sheet.top}: column {sheet.label(j)} is given to both --{held[j][0]} and "
                    f"--{role}.\nLeave one out."
                )


def _check_empty(sheet: Sheet, unnamed: list[int]) -> None:
    """Spreadsheets leave empty columns beside a table, and only those may have no name."""
    for batch in sheet.batches(unnamed) if unnamed else ():
        for j, cells in zip(unnamed, batch, strict=True):
            if not is_blank(as_text(cells)).all():
                raise DataError(
                    f"{sheet.top}: column {j} has no name, so it may only number the lines.\n"
                    f"Name it, or {sheet.ways_to_skip.format(j)}."
                )


def _check_same_role(layout: Layout, first: Layout, role: str) -> None:
    """A position may mean another column in each file."""
    ours, theirs = (x.names(x.roles[role]) for x in (layout, first))
    if list(map(str.casefold, ours)) != list(map(str.casefold, theirs)):
        raise DataError(
            f"{layout.sheet.top}: the {role} is {', '.join(ours)}, and in {first.sheet.name} it "
            f"is {', '.join(theirs)}.\nGive every file a header, and {role}= (--{role}) a name."
        )


def _renumbered(
    sheet: Sheet, features: list[str], roles: dict[str, list[str]], width: int
) -> tuple[list[str], dict[str, list[str]]]:
    """The training files' positions in a file without a header, which may lack the targets."""
    if sheet.width == width:
        return features, roles
    kept = [name for name in map(str, range(width)) if name not in roles["target"]]
    if sheet.width != len(kept):
        raise DataError(
            f"{sheet.top} has {sheet.width:,} columns, and the training data had {width:,}.\n"
            "Without a header, give the same columns in the same order, with or without the target."
        )
    moved = {name: str(j) for j, name in enumerate(kept)}
    roles = {role: [moved[x] for x in names if x in moved] for role, names in roles.items()}
    return [moved[name] for name in features], roles

"""How each of a table's columns was read, in words."""

from bigridge.store.columns import Columns


def columns_by_kind(columns: Columns) -> dict[str, list[str]]:
    """For each way of reading a column, those that were read so. It is empty for a matrix."""
    if (encoding := columns.encoding) is None:
        return {}
    numbers, with_levels = columns.number_columns, {*encoding.text_columns}
    are_more = {*numbers, *encoding.date_columns}
    kinds = {
        "numbers": [name for name in numbers if name not in with_levels],
        "numbers and codes": [name for name in numbers if name in with_levels],
        "categories": [name for name in encoding.text_columns if name not in are_more],
        "dates": [name for name in encoding.date_columns if name not in with_levels],
        "dates and codes": [name for name in encoding.date_columns if name in with_levels],
        "text": encoding.word_columns,
        "gaps marked": encoding.gap_columns,
        "splines": encoding.spline_columns,
        "crossed": list(map(":".join, encoding.crosses)),
        "time": [encoding.time] if encoding.time else [],
    }
    for name, why in encoding.left_out.items():
        kinds.setdefault(f"left out: {why}", []).append(name)
    return {kind: names for kind, names in kinds.items() if names}

"""The flags that say how to read raw files. Each is a keyword of `convert`."""

import click

from bigridge.cli.flags import Decorator, together


def names(flag: str, help: str, metavar: str = "COL,...") -> Decorator:
    """A flag for several names, which may be repeated or hold a list between commas."""

    def joined(context: object, parameter: object, values: tuple[str, ...]) -> str | None:
        return ",".join(values) if values else None

    return click.option(flag, multiple=True, callback=joined, metavar=metavar, help=help)


_files = together(
    click.option(
        "--format",
        metavar="FORMAT",
        help="Format of raw files: svmlight, table, triplets, clicks, csv, tsv, parquet, mtx, "
        "10x, npz, npy, h5ad or zarr.  [default: by the name's ending]",
    ),
    click.option(
        "--index-base",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="Number of an svmlight file's first column.  [default: inferred]",
    ),
    click.option(
        "--dtype",
        type=click.Choice(["float32", "float64"]),
        help="Type in which to store a raw file's values.  [default: without loss]",
    ),
    click.option("--layer", metavar="NAME", help="The AnnData layer to read in place of X."),
    click.option(
        "--transpose", is_flag=True, default=None, help="Take a matrix's columns as the rows."
    ),
)
_roles = together(
    names("--target", "The columns of a table, or of AnnData's obs, that hold y."),
    click.option("--target-file", metavar="FILE", help="A file with y, a line for each row."),
    click.option("--weight", metavar="COL", help="The column of the rows' weights."),
    click.option(
        "--offset",
        metavar="COL",
        help="The column of a known part of each score. For poisson, the log of the exposure.",
    ),
    click.option("--id", metavar="COL", help="A table's column of row ids."),
    click.option("--group", metavar="COL", help="The column of labels that folds keep together."),
    names("--drop", "Columns of a table to leave out."),
    names("--categorical", "Columns of a table whose numbers are codes, to be one-hot."),
    names("--text", "Columns of free text, whose words and word pairs become features."),
    names("--dates", "Columns of dates, which become a trend, a month, a weekday and an hour."),
    click.option(
        "--date-format",
        metavar="FORMAT",
        help="How dates are written, such as %d/%m/%Y.  [default: ISO 8601]",
    ),
    click.option(
        "--missing",
        type=click.Choice(["zero", "mean", "drop"]),
        help="What to do about a table's empty number cells.  [default: refuse them]",
    ),
)
_dialect = together(
    click.option(
        "--triplets",
        metavar="ROW,COL,VALUE",
        help="A table's columns, by name or by position from 0.  [default: the first three]",
    ),
    click.option(
        "--separator",
        metavar="TEXT",
        help="What stands between cells, such as :: or space.  [default: inferred]",
    ),
    click.option(
        "--quote",
        metavar="CHAR|none",
        help='What stands around a cell that holds a separator.  [default: "]',
    ),
    click.option("--escape", metavar="CHAR", help="What makes a quote ordinary, such as \\."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark.  [default: .]"),
    click.option("--encoding", metavar="NAME", help="Such as cp1252 or utf-16.  [default: utf-8]"),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a table starts with names.  [default: inferred]",
    ),
)
# For convert, fit and predict; and for complete.
reads_any_file = together(_files, _roles, _dialect)
reads_ratings = together(_files, _dialect)

"""The flags that say how to read raw files. Each is a keyword of `convert`."""

from collections.abc import Callable

import click

from bigridge.cli.flags import Decorator, together, under

_file = under("Reading files")
_column = under("Columns of a table")
_text = under("How a text table is written")


def names(
    flag: str, help: str, metavar: str = "COL,...", option: Callable[..., Decorator] = _column
) -> Decorator:
    """A flag for several names, which may be repeated or hold a list between commas."""

    def joined(context: object, parameter: object, values: tuple[str, ...]) -> str | None:
        return ",".join(values) if values else None

    return option(flag, multiple=True, callback=joined, metavar=metavar, help=help)


_files = together(
    _file(
        "--format",
        metavar="FORMAT",
        help="The files' format: svmlight, table, triplets, clicks, csv, tsv, parquet, "
        "feather, jsonl, xlsx, mtx, 10x, npz, npy, h5ad, zarr or plink.  "
        "[default: by the name's ending]",
    ),
    _file(
        "--index-base",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="The number of an svmlight file's first column.  [default: inferred]",
    ),
    _file(
        "--dtype",
        type=click.Choice(["float32", "float64"]),
        help="The type in which to store a raw file's values.  [default: without loss]",
    ),
    _file("--layer", metavar="NAME", help="The AnnData layer to read in place of X."),
    _file("--transpose", is_flag=True, default=None, help="Swap a matrix file's rows and columns."),
)
_roles = together(
    names("--target", "The columns to predict, in a table, in AnnData's obs or among traits."),
    _file(
        "--target-file",
        metavar="FILE",
        help="A file of targets, with a line for each row, or for PLINK files with FID and IID.",
    ),
    _file(
        "--covariates",
        metavar="FILE",
        help="For PLINK files: FID, IID and columns without a penalty.",
    ),
    _file(
        "--normalize",
        type=click.Choice(["counts", "none"]),
        help="Scale each row of a matrix to sum to 10,000, then take log(1 + x).  "
        "[default: counts for raw counts in AnnData and 10x]",
    ),
    _column("--weight", metavar="COL", help="The column of the rows' weights."),
    _column("--offset", metavar="COL", help="A column that is added to each score."),
    _column(
        "--exposure",
        metavar="COL",
        help="For poisson, gamma and tweedie: the column, such as years at risk, that the target "
        "is proportional to.",
    ),
    _column(
        "--id", metavar="COL", help="The column of row ids, which is copied to the predictions."
    ),
    _column("--group", metavar="COL", help="Rows that agree in this column stay in the same fold."),
    names("--drop", "Columns to leave out."),
    names("--numbers", "Columns to read as quantities and nothing else."),
    names("--categorical", "Columns to read as categories, exactly as they are written."),
    names("--text", "Columns of free text, whose words and word pairs become features."),
    names("--dates", "Columns of dates, which become a trend, a month, a weekday and an hour."),
    _column(
        "--missing",
        type=click.Choice(["zero", "mean", "drop"]),
        help="Fill a gap in a number with 0, or with the mean and mark it, or drop its row.  "
        "[default: mean]",
    ),
    names("--splines", "Numbers whose effect may bend.", "COL,...|all"),
    names("--cross", "Pairs of categories whose pairs of levels become features.", "A:B,...|all"),
    _column(
        "--min-count",
        type=click.IntRange(1),
        metavar="N",
        help="The fewest rows in which a crossed pair of levels must occur.  [default: 2]",
    ),
)
_dialect = together(
    _column(
        "--triplets",
        metavar="ROW,COL,VALUE",
        help="The columns of the user, the item and the rating, by name or by position from 0. "
        "Give two for clicks.  [default: by their names and content]",
    ),
    _column(
        "--time",
        metavar="COL",
        help="Dates or numbers, to validate on later rows. A log's is found by itself, unless this "
        "is none.",
    ),
    _column(
        "--date-format",
        metavar="FORMAT",
        help="How dates are written, such as %d/%m/%Y.  [default: inferred]",
    ),
    _text(
        "--separator",
        metavar="TEXT",
        help="The text between cells, such as ::, tab or space.  [default: inferred]",
    ),
    _text(
        "--quote",
        metavar="CHAR|none",
        help='The character around a cell that holds a separator.  [default: "]',
    ),
    _text("--escape", metavar="CHAR", help="The character that escapes a quote, such as \\."),
    _text(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: inferred]"
    ),
    _text(
        "--encoding",
        metavar="NAME",
        help="The text's encoding, such as cp1252 or utf-16.  [default: utf-8]",
    ),
    _text(
        "--header/--no-header",
        default=None,
        help="Whether the first row holds the columns' names.  [default: inferred]",
    ),
)
# For convert, fit and predict; and for complete.
reads_any_file = together(_files, _roles, _dialect)
reads_ratings = together(_files, _dialect)

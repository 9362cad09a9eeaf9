"""The flags that say how to read raw files. Each is a keyword of `convert`."""

import click

from bigridge.cli.flags import together

reads_files = together(
    click.option(
        "--format",
        metavar="FORMAT",
        help="Format of raw files: svmlight, triplets, csv, tsv or parquet.",
    ),
    click.option(
        "--index-base",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="Number of a raw file's first column.  [default: inferred]",
    ),
    click.option(
        "--dtype",
        type=click.Choice(["float32", "float64"]),
        help="Type in which to store a raw file's values.  [default: float64]",
    ),
)
reads_triplets = together(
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
    click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark.  [default: .]"),
    click.option("--encoding", metavar="NAME", help="Such as cp1252 or utf-16.  [default: utf-8]"),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a table starts with names.  [default: inferred]",
    ),
)
# For convert, fit and predict; and for complete.
reads_any_file = together(reads_files, reads_triplets)
reads_ratings = together(reads_files, reads_triplets)

"""The command `report`."""

import time

import click

from bigridge.cli.results import show
from bigridge.cli.running import running


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.option("--out", required=True, metavar="FILE.html", help="Where to write the report.")
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
def report(model_path: str, out: str, overwrite: bool, quiet: bool, as_json: bool) -> None:
    """Explain a model in one self-contained HTML file."""
    with running(quiet=quiet, threads=None):
        from bigridge import __version__, load_model
        from bigridge.cli.outputs import check_place
        from bigridge.cli.tables import OutputFile
        from bigridge.models.reports import page_of
        from bigridge.report.page import render

        started = time.monotonic()
        check_place(out, [model_path])
        output = OutputFile(out, overwrite=overwrite)
        output.write([render(page_of(load_model(model_path)), __version__)])
    show(output.result({}, started), as_json=as_json)

"""The command `report`."""

import time

from bigridge import __version__, load_model
from bigridge.cli.outputs import check_place
from bigridge.cli.results import Result
from bigridge.cli.tables import OutputFile
from bigridge.models.reports import page_of
from bigridge.report.page import render


def report(model_path: str, out: str, overwrite: bool) -> Result:
    started = time.monotonic()
    check_place(out, [model_path])
    output = OutputFile(out, overwrite=overwrite)
    output.write([render(page_of(load_model(model_path)), __version__)])
    return output.result({}, started)

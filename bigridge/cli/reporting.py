"""The command `report`."""

import time

from bigridge import __version__, load_model
from bigridge.cli.outputs import OutputFile
from bigridge.cli.results import Result
from bigridge.models.reports import page_of
from bigridge.report.page import render


def report(model_path: str, out: str, overwrite: bool) -> Result:
    started, output = time.monotonic(), OutputFile(out, [model_path], overwrite=overwrite)
    output.write([render(page_of(load_model(model_path)), __version__)])
    return output.result({}, started)

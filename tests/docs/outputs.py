"""Comparing what an example prints with what its page shows."""

import math
import re
from pathlib import Path

OMITTED = "..."
# These results depend on the machine, so only their labels are compared.
_VARIES = re.compile(r"(seconds|error|iterations|passes|solver)  ")
_DECIMAL = re.compile(r"(-?\d+\.\d*(?:e[-+]\d+)?)")


def as_shown(printed):
    """The pages call the working folder /your/folder."""
    return printed.replace(str(Path.cwd()), "/your/folder")


def check(shown, printed):
    """In `shown`, a line of three dots stands for any number of lines."""
    printed = as_shown(printed)
    if not _lines_agree(shown.splitlines(), printed.splitlines()):
        raise AssertionError(f"The page shows\n{shown}\nbut the example prints\n{printed}")


def _lines_agree(shown, printed):
    if not shown:
        return not printed
    if shown[0] == OMITTED:
        return any(_lines_agree(shown[1:], printed[i:]) for i in range(len(printed) + 1))
    if not printed or not _line_agrees(shown[0], printed[0]):
        return False
    return _lines_agree(shown[1:], printed[1:])


def _line_agrees(shown, printed):
    """Decimals agree to about three digits, and all else but the spacing exactly."""
    if label := _VARIES.match(shown):
        return printed.startswith(label[0])
    expected, found = _DECIMAL.split(shown), _DECIMAL.split(printed)
    if [text.split() for text in expected[::2]] != [text.split() for text in found[::2]]:
        return False
    decimals = zip(expected[1::2], found[1::2], strict=True)
    return all(math.isclose(float(a), float(b), rel_tol=2e-3) for a, b in decimals)

"""Keeping text from being run as a formula when a spreadsheet opens a CSV file."""

import re

# In many countries a spreadsheet splits a line at semicolons, so a cell may start inside ours.
_BEFORE_A_FORMULA = re.compile(r"""^(?=[\t\r]|\s*[=+@-])|(?<=[;\t\r\n])(?=[ "]*[=+@-])""")
_GUARD = re.compile(r"""^'(?=[\t\r]|\s*[=+@-])|(?<=[;\t\r\n])'(?=[ "]*[=+@-])""")


def guarded(text: str) -> str:
    return _BEFORE_A_FORMULA.sub("'", text)


def unguarded(text: str) -> str:
    return _GUARD.sub("", text)

"""A report as it was written, read back with the standard library's HTML parser."""

from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag == "meta":
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, text):
        self.builder.data(text)


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def number(text):
    return float(text.replace("−", "-").replace(",", ""))


def as_shown(expected):
    """A report gives three digits at least, or as many decimals as the largest bar has."""
    values = list(expected.values()) if isinstance(expected, dict) else expected
    return pytest.approx(expected, rel=1e-3, abs=6e-4 * float(np.abs(values).max()))


def bars_of(element):
    bars = element.findall(".//ul/li/span[@class='label']/..")
    return {text_of(bar.find(".//span[@class='name']")): number(text_of(bar[-1])) for bar in bars}


class Report:
    def __init__(self, path="report.html"):
        parser = _Parser()
        parser.feed(Path(path).read_text("utf-8"))
        self.root = parser.builder.close()
        self.first_screen = text_of(self.root.find(".//header"))
        self.title = text_of(self.root.find(".//h1"))
        *self.scores, self.setting, self.trust = self.root.findall(".//article")
        self.verdict = text_of(self.trust[1])
        self.sections = {text_of(part[0]): part for part in self.root.iter("section")}
        self.panels = {text_of(part[0]): part for part in self.root.findall(".//section/div/div")}

    def bars(self, title):
        return bars_of(self.panels[title])

    def cells(self, title):
        rows = self.panels[title].findall(".//tbody/tr")
        return {text_of(row[0]): [text_of(cell) for cell in row[1:]] for row in rows}

    def table(self, title):
        return {name: list(map(number, cells)) for name, cells in self.cells(title).items()}

    def column(self, title, position=0):
        return [number(cells[position]) for cells in self.cells(title).values()]


def report_on(model, *held_out):
    model.report("report.html", *held_out, overwrite=True)
    return Report()

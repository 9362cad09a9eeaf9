"""The manual's pages, and the examples, links and headings in each."""

import doctest
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).parents[2]
_SHELL, _NOT_CODE = ("", "sh", "bash", "shell"), ("text",)
_FENCE = re.compile(r"^( *)```(?P<language>.*)\n(?P<code>(?:.*\n)*?)\1```$", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    """A piece of Python or one shell command, and its output if the page shows that."""

    path: Path
    line: int
    code: str
    is_python: bool
    shown: str | None = None

    @property
    def words(self):
        return shlex.split(self.code)

    def __str__(self):
        return f"{self.path.name}, line {self.line}: {self.code}"


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return "/".join(self.path.parts[-2:]) if self.path.parent != ROOT else self.path.name

    @cached_property
    def _text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def _prose(self):
        return _FENCE.sub("", self._text)

    @cached_property
    def examples(self):
        found = []
        for fence in _FENCE.finditer(self._text):
            language, code = fence["language"].strip(), dedent(fence["code"])
            first = self._text.count("\n", 0, fence.start("code")) + 1
            if language == "python":
                found.append(Example(self.path, first, code, True))
            elif language == "pycon":
                for step in doctest.DocTestParser().get_examples(code):
                    line = first + step.lineno
                    found.append(Example(self.path, line, step.source, True, step.want))
            elif language == "console":
                for offset, command, shown in _prompts(code):
                    found.append(Example(self.path, first + offset, command, False, shown))
            elif language in _SHELL:
                for offset, command in _commands(code):
                    found.append(Example(self.path, first + offset, command, False))
            elif language not in _NOT_CODE:
                raise ValueError(
                    f"{self}, line {first - 1}: mark this block python, pycon, sh, console or text."
                )
        return found

    @cached_property
    def links(self):
        """The file and the anchor of each relative link or image."""
        prose = re.sub(r"`[^`]*`", "", self._prose)
        targets = re.findall(r"\]\(([^)\s]+)\)", prose) + re.findall(r'<img src="([^"]+)"', prose)
        return [
            (
                (self.path.parent / unquote(url.path or self.path.name)).resolve(),
                unquote(url.fragment),
            )
            for url in map(urlsplit, targets)
            if not url.scheme
        ]

    @cached_property
    def anchors(self):
        """As GitHub makes them: no punctuation, and a number after a repeated heading."""
        headings = re.findall(r"^#+ (.+)", self._prose, re.MULTILINE)
        names = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


def _commands(script):
    """Each command, after the number of lines above it."""
    for line in re.finditer(r"(?:\\\n|.)+", script):
        words = shlex.split(line[0].replace("\\\n", ""), comments=True)
        for is_joint, command in groupby(words, lambda word: word == "&&"):
            if not is_joint:
                yield script.count("\n", 0, line.start()), shlex.join(command)


def _prompts(session):
    """Each command that follows a $, between the number of lines above it and its output."""
    if not session.startswith("$ "):
        raise ValueError(f"A console block must start with a $ and a command:\n{session}")
    for step in re.finditer(r"^\$ ((?:\\\n|.)+)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        [(_, command)] = _commands(step[1])
        yield session.count("\n", 0, step.start()), command, step[2]


README = Page(ROOT / "README.md")
MANUAL = [*map(Page, sorted(ROOT.glob("docs/*.md")))]
_OTHERS = "CHANGELOG.md CONTRIBUTING.md data_generators/README.md workflows/studies/README.md"
_OTHERS += " workflows/README.md"
PAGES = [README, *MANUAL, *(Page(ROOT / name) for name in _OTHERS.split())]

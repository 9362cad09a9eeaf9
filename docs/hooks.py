"""What MkDocs adds to the plain pages: those at the root, and the generated reference."""

import re
from pathlib import Path

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import bigridge
from bigridge.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES_ABOVE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
PLACEHOLDER = re.compile(r"<!-- The site's generated reference .*-->")
PRIVATE_CONSTRUCTORS = ("Dataset", "RegularizationPath")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, page in PAGES_ABOVE.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        text = re.sub(r'(?<=[("])docs/', "", text)  # Its links start from the folder above.
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    for name, page in PAGES_ABOVE.items():
        markdown = markdown.replace(f"](../{name}", f"]({page}").replace(f"]({name}", f"]({page}")
    return PLACEHOLDER.sub(lambda _: _commands() + _python(), markdown)


def _commands() -> str:
    """Return each command's own help, which keeps the headings that its flags stand under."""
    program = click.Context(main, info_name="bigridge", terminal_width=90, **main.context_settings)
    sections = ["## Every command's flags\n\n"]
    for name, command in main.commands.items():
        text = command.get_help(click.Context(command, program, name))
        sections.append(f"### bigridge {name}\n\n```text\n{text}\n```\n\n")
    return "".join(sections)


def _python() -> str:
    """Return the directives that mkdocstrings replaces with each name's docstrings."""
    sections = ["## Python\n\n"]
    for name in sorted(bigridge.__all__, key=str.lower):
        sections.append(f"::: bigridge.{name}\n")
        if name in PRIVATE_CONSTRUCTORS:
            sections.append("    options: {merge_init_into_class: false}\n")
        sections.append("\n")
    return "".join(sections)

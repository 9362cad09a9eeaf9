"""The manual builds as a site without a warning, and needs nothing from the network."""

import re
import subprocess
import sys

import pytest

import bigridge as br
from bigridge.cli.main import main
from tests.docs.pages import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocs", reason="It needs the docs extra.")
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    return folder


def test_the_reference_has_every_public_name_and_command(site):
    anchors = set(re.findall(r'id="([^"]+)"', (site / "reference.html").read_text("utf-8")))
    wanted = {f"bigridge.{name}" for name in br.__all__}
    wanted |= {f"bigridge-{name}" for name in main.commands}
    wanted |= {"bigridge.RidgeCV.save", "bigridge.EASE.recommend"}  # which are inherited
    assert wanted - anchors == set()


def test_no_page_or_style_loads_from_another_host(site):
    remote = re.compile(r"""(?:src=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//[^\s"')]+""")
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert site / "index.html" in files
    assert [url for file in files for url in remote.findall(file.read_text("utf-8"))] == []

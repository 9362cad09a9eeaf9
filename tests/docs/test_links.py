import pytest

from tests.docs.pages import MANUAL, PAGES, README, ROOT, Page


def broken_links(page):
    return [
        f"{path.name}#{anchor}" if anchor else path.name
        for path, anchor in page.links
        if not path.exists() or (anchor and anchor not in Page(path).anchors)
    ]


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    listed = {path for path, _ in README.links}
    assert [str(page) for page in MANUAL if page.path not in listed] == []


def test_every_image_is_shown():
    shown = {path for page in PAGES for path, _ in page.links}
    assert {*ROOT.glob("docs/images/*"), *ROOT.glob("workflows/studies/images/*")} - shown == set()


def test_a_broken_link_is_found(tmp_path):
    (path := tmp_path / "page.md").write_text(
        "# What `tol` is, again\n\n## Twice\n\n## Twice\n\n"
        "[a](#what-tol-is-again) [b](page.md#twice-1) [c](#twice-2) ![d](lost.png)\n\n"
        "| In a table |\n|---|\n| [e](lost.md) |\n"
    )
    assert broken_links(Page(path)) == ["page.md#twice-2", "lost.png", "lost.md"]

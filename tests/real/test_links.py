"""Every link in the README and the manual leads to a file, and to a heading in it."""

import re

import pytest

from harness.manual import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = sorted((REPOSITORY / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def local_links(page):
    return re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_the_pages_links_resolve(page):
    assert [link for link in local_links(page) if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES} <= set(local_links(README))

"""What the docs point to exists, and so does every page that the code points to."""

import re

import pytest
from support.site import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE = ("benchmarks", "conf", "csrc", "examples", "systemd", "tests", "tuned")
SUFFIXES = {".py", ".pyi", ".c", ".cpp", ".h", ".toml", ".txt", ".service", ".socket"}
LINK = re.compile(r"\]\((?![a-z]+:)([^)#]*)(?:#([^)]*))?\)")
PATH = re.compile(rf"(?<![\w/.-])(?:{'|'.join(CODE)}|\.ci)/[\w/.-]*\w")
PAGE = re.compile(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    links = LINK.findall(prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors_of(target))


@each_page
def test_every_link_resolves(page):
    assert [link for link in links_of(page) if not resolves(*link)] == []


@each_page
def test_every_path_that_a_page_names_exists(page):
    assert [path for path in PATH.findall(page.read_text()) if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme, *others = (page.resolve() for page in PAGES)
    assert set(others) - {target for target, _ in links_of(readme)} == set()


def test_every_page_that_the_code_names_exists():
    files = [file for folder in CODE for file in (ROOT / folder).rglob("*")]
    files = [file for file in files if file.suffix in SUFFIXES]
    files += [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / "CMakeLists.txt"]
    named = [(file, *found) for file in files for found in PAGE.findall(file.read_text())]
    assert named
    assert [(file, page) for file, page, anchor in named if not resolves(ROOT / page, anchor)] == []

"""The manual's links lead somewhere, and its commands and flags exist."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from docs import generate
from proxy.cli.arguments import Parser

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    for block in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        yield block
        yield from block.children or ()


def anchors(page):
    """As GitHub makes them."""
    found = list(tokens(page))
    titles = [found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [target for target in targets if target and "://" not in target]


def code_lines(page):
    kinds = ("fence", "code_inline")
    code = [token.content for token in tokens(page) if token.type in kinds and token.info != "text"]
    return "\n".join(code).replace("\\\n", "").splitlines()


@each_page
def test_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("name", generate.PAGES)
def test_generated_parts_are_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == generate.PAGES[name](), "run `make docs`"


def test_the_readme_lists_every_page():
    listed = set(links(ROOT / "README.md"))
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in listed] == []


@each_page
def test_commands_take_the_flags_that_are_shown(page):
    for line in code_lines(page):
        if found := re.match(r"(?:\.venv/bin/)?tokenmend (.* --[^>|]*)", line):
            name, *arguments = shlex.split(found[1], comments=True)
            parser = Parser(f"tokenmend {name}", "")
            importlib.import_module(f"proxy.cli.{name}").add_arguments(parser)
            flags = [word for word in arguments if word.startswith("--")]
            assert set(flags) <= set(re.findall(r"--[\w-]+", parser.format_help())), line


@each_page
def test_make_targets_exist(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    shown = re.findall(r"(?:^| )make ([a-z-]+)", "\n".join(code_lines(page)), re.MULTILINE)
    assert set(shown) <= set(targets)

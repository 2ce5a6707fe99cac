"""The manual's links, and the tables that the benchmarks write into it."""

import re
import subprocess
from pathlib import Path

import pytest

import benchmark_page
from conftest import BUILD

ROOT = Path(__file__).resolve().parents[2]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def dead_links(root):
    links = [(page, link) for page in [*root.glob("*.md"), *root.glob("docs/**/*.md")]
             for link in re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page)))
             if "://" not in link]
    assert len(links) > 100
    dead = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(f"{page.name}: {link}")
    return dead


def test_no_link_is_dead_in_the_checkout():
    assert not dead_links(ROOT)


def test_no_link_is_dead_in_an_install(tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path], check=True, stdout=subprocess.DEVNULL)
    assert not dead_links(tmp_path / "share" / "doc" / "spool")


def test_a_benchmark_replaces_its_own_tables_in_order():
    page = "<!-- a -->\n| 1 |\n| 2 |\n\ntext\n\n<!-- b -->\n| 3 |\n\n<!-- a -->\n| 4 |\n"
    assert (benchmark_page.filled(page, "a", "\n| \\1 |\n\n| y |\n| z |\n")
            == "<!-- a -->\n| \\1 |\n\ntext\n\n<!-- b -->\n| 3 |\n\n<!-- a -->\n| y |\n| z |\n")
    with pytest.raises(ValueError, match="a gave 1 tables, and .* has places for 2"):
        benchmark_page.filled(page, "a", "| x |\n")


def test_one_command_writes_every_table_of_the_benchmarks_but_that_of_the_gpu():
    page = re.sub(r"## On a GPU.*?(?=\n## |\Z)", "", benchmark_page.PAGE.read_text(), flags=re.DOTALL)
    lines_above = re.findall(r"(.*)\n" + benchmark_page.TABLE, page)
    assert set(lines_above) == {f"<!-- {name} -->" for name in ["machine", *benchmark_page.parts(None, None)]}


def test_a_machine_is_replaced_only_with_all_of_its_figures():
    page = "<!-- machine -->\n| x |\n\n<!-- a -->\n| 1 |\n\n<!-- machine -->\n| y |\n\n<!-- b -->\n<!-- c -->\n"
    assert benchmark_page.with_machine(page, "| z |\n", {"a"}) == page.replace("| x |", "| z |")
    assert benchmark_page.with_machine(page, "| y |\n", {"b"}) == page
    with pytest.raises(ValueError, match="the figures of c are from another machine"):
        benchmark_page.with_machine(page, "| z |\n", {"b"})

"""The manual's links, within the checkout."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_no_link_is_dead():
    links = [(page, link) for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
             for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))) if "://" not in link]
    assert len(links) > 100
    dead = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(f"{page.name}: {link}")
    assert not dead

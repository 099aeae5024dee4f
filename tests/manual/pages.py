import re

from tests.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(text, *languages):
    return [(language, code) for language, code in _BLOCK.findall(text) if language in languages]


def without_blocks(text):
    return _BLOCK.sub("", text)


def name_of(page):
    return str(page.relative_to(ROOT))

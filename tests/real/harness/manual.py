"""The manual's code blocks, so that tests run what the reader runs."""

import re
import textwrap

from harness.process import SUITE

REPOSITORY = SUITE.parents[1]


def section(text, heading):
    """What stands under `heading`, with its subsections."""
    _, level, rest = re.split(rf"^(##+) {re.escape(heading)}$", text, flags=re.MULTILINE)
    return re.split(rf"^#{{2,{len(level)}}} ", rest, flags=re.MULTILINE)[0]


def code_blocks(page, language, heading=None):
    """The blocks of `docs/{page}`, or those under one of its headings."""
    text = (REPOSITORY / "docs" / page).read_text()
    if heading:
        text = section(text, heading)
    blocks = re.findall(rf"^ *```{language}\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no {language} block there"
    return [textwrap.dedent(block) for block in blocks]

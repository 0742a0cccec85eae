"""Templates say nothing of a misspelt slot or block, so each kind's are checked against the pages'."""

import re
from pathlib import Path

import pytest
from django.conf import settings
from django.template.loader import get_template
from django.urls import reverse

from rlcore import RunDir
from rlcore.kinds import KINDS

BASE = get_template("kinds/base.html").template.source


def blocks(source):
    return set(re.findall(r"{% block (\w+)", source))


def inherited(source):
    """The blocks of the templates that it extends."""
    if not (parent := re.match(r'{% extends "(.+?)"', source)):
        return set()
    above = get_template(parent[1]).template.source
    return blocks(above) | inherited(above)


def test_the_pages_ask_for_exactly_the_slots_that_there_are():
    pages = "".join(path.read_text() for path in Path(settings.TEMPLATES[0]["DIRS"][0]).rglob("*.html"))
    assert set(re.findall(r'{% slot "(\w+)"', pages)) == set(re.findall(r'slot == "(\w+)"', BASE))


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_names_only_blocks_routes_and_exports_that_exist(name):
    display = KINDS[name].display
    own = get_template(display.template).template.source
    assert blocks(own) <= inherited(own)
    assert get_template(display.model_page)
    assert all(reverse(route, args=[1]).startswith("/runs/1/") for route in display.tabs)
    assert all(hasattr(RunDir, table) for table in display.exports)

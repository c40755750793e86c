import re

from jsvc.schemas.edits import EDIT_SPECS
from jsvc.schemas.loading.spec_reference import json_schema, markdown
from jsvc.schemas.spec.kinds import KINDS

PAGE = markdown()
TITLES = re.findall(r"(?m)^### (.*)", PAGE)


def test_the_kinds_come_first_and_the_edits_last_under_the_names_that_users_write():
    assert TITLES[: len(KINDS) + 1] == ["Every job", *(f"`kind: {kind}`" for kind in KINDS)]
    assert TITLES[-len(EDIT_SPECS) :] == [f"`edit: {edit}`" for edit in EDIT_SPECS]


def test_every_section_has_one_heading_to_which_its_links_lead():
    anchors = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in TITLES}
    assert len(anchors) == len(TITLES) == len(json_schema()["$defs"]) + 1
    linked = set(re.findall(r"\]\(#([^)]*)\)", PAGE))
    assert linked == {anchor for anchor in anchors if not anchor.startswith("kind-")}

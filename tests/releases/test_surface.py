"""Programs and specs that were written against a release keep working: nothing is gone, changed or narrower."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import ROOT
from releases import surface

from grpo.results.compare.suite import load_comparison
from grpo.spec import load_run

HERE = Path(__file__).parent
RELEASES = sorted(file.parent for file in HERE.glob("*/surface.json"))
EXAMPLES = sorted(HERE.glob("*/examples/**/*.yaml"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.fixture(scope="module")
def today():
    return json.loads(subprocess.check_output([sys.executable, "-P", surface.__file__, ROOT]))


def recorded(release, section):
    return json.loads((release / "surface.json").read_text())[section]


def covers(new, old):
    """Whether the new form takes every value that the old one took."""
    for bound, limit in new.items():
        if bound == "enum":
            holds = "enum" in old and set(old["enum"]) <= set(limit)
        elif bound == "type":
            holds = old.get("type") == limit or (old.get("type"), limit) == ("integer", "number")
        elif bound.startswith(("min", "exclusiveMin")):
            holds = old.get(bound, old.get(f"exclusive{bound.title()}", -math.inf)) >= limit
        elif bound.startswith(("max", "exclusiveMax")):
            holds = old.get(bound, old.get(f"exclusive{bound.title()}", math.inf)) <= limit
        else:
            holds = old.get(bound) == limit
        if not holds:
            return False
    return True


def breaks(old, new):
    """Says in what ways the entries `new` break the promise of the entries `old`."""
    for name, before in old.items():
        if (now := new.get(name)) is None:
            yield f"{name} is gone"
            continue
        if now.get("required") and not before.get("required"):
            yield f"{name} is now required"
        for form in before.get("accepts", ()):
            if not any(covers(each, form) for each in now["accepts"]):
                yield f"{name} no longer accepts all of {form}"
        if not set(before.get("labels", ())) <= set(now.get("labels", ())):
            yield f"{name} has lost a label"
        for fact in ("default", "kind", "position"):
            if fact in before and before[fact] != now.get(fact, "nothing"):
                yield f"{name} had the {fact} {before[fact]}, and now has {now.get(fact, 'nothing')}"
    for name, now in new.items():
        if name not in old and now.get("required") and name.rpartition(".")[0] in old:
            yield f"{name} is new and required"


@each_release
@pytest.mark.parametrize("section", ["resources", "commands", "routes", "metrics", "chart", "python"])
def test_all_that_a_release_offered_is_still_there(release, section, today):
    assert (old := recorded(release, section))
    assert not list(breaks(old, today[section]))


@each_release
def test_the_crd_still_stores_every_field(release):
    """The API server silently drops a field that the CRD lacks."""
    versions = yaml.safe_load((ROOT / "crds/grporuns.yaml").read_text())["spec"]["versions"]
    served = {f"grpo.dev/{each['name']}": each["schema"] for each in versions if each["served"]}
    old = recorded(release, "resources")
    for version in old["GRPORun.apiVersion"]["accepts"][0]["enum"]:
        stored = surface.fields("GRPORun", served[version]["openAPIV3Schema"])
        # A field that the CRD gives no type is stored whole, with its items.
        untyped = tuple(f"{name}[]" for name, facts in stored.items() if facts["accepts"] == [{}])
        fields = [name for name in old if re.match(r"GRPORun\.(spec|status)", name)]
        assert not [name for name in fields if name not in stored and not name.startswith(untyped)]


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: str(file.relative_to(HERE)))
def test_a_releases_examples_still_load(file):
    if yaml.safe_load(file.read_text())["kind"] == "GRPOComparison":
        load_comparison(file, ())
    else:
        load_run(file)


@pytest.mark.parametrize(
    ("properties", "required", "complaint"),
    [
        ({}, [], "run.size is gone"),
        ({"size": {"type": "integer", "minimum": 2, "default": 4}}, [], "had the default 8"),
        ({"size": {"type": "integer", "minimum": 3, "default": 8}}, [], "no longer accepts"),
        ({"size": {"type": "integer", "exclusiveMinimum": 2, "default": 8}}, [], "no longer accepts"),
        ({"size": {"type": "integer", "maximum": 99, "default": 8}}, [], "no longer accepts"),
        ({"size": {"type": "integer", "enum": [2, 8], "default": 8}}, [], "no longer accepts"),
        ({"size": {"type": "string", "default": 8}}, [], "no longer accepts"),
        ({"size": {"default": 8}}, ["size"], "is now required"),
        ({"size": {"default": 8}, "more": {}}, ["more"], "run.more is new and required"),
        ({"size": {"type": ["number", "array"], "minimum": 1, "default": 8}, "more": {}}, [], None),
    ],
)
def test_a_break_is_noticed_and_an_addition_is_not(properties, required, complaint):
    old = surface.fields("run", {"properties": {"size": {"type": "integer", "minimum": 2, "default": 8}}})
    found = list(breaks(old, surface.fields("run", {"properties": properties, "required": required})))
    assert [complaint in each for each in found] == ([True] if complaint else [])

import re

import pytest
from msgspec.structs import replace

from subagentd.config.workflows.placeholders import MissingField, fill
from subagentd.config.workflows.workflow_file import read_workflow

CLEAN = """\
maxCostUsd: 2.50
inputs:
  area:
  version: 1.10
  country: no
steps:
  review:
    type: Explore
    thinking: off
    prompt: |
      List the bugs in {area} {version}.

      For {country}.
    outputSchema:
      type: array
      maxItems: 5
      items: {type: string, enum: [no, 1.10]}
  fix:
    each: review
    prompt: Mend {item}.
    check: for f in *.{py,c}; do awk '{print}' "${f}"; done
    network: no
    merge: true
"""
LISTS = "  a:\n    prompt: x\n    outputSchema: {type: array, items: {type: string}}\n"


def read(data):
    workflow, diagnostics = read_workflow(
        "w", data if isinstance(data, bytes) else data.encode(), "w"
    )
    steps = [replace(step, lines={}) for step in workflow.steps]
    return replace(workflow, steps=steps, lines={}), [str(each) for each in diagnostics]


def test_values_get_the_type_that_their_field_needs():
    workflow, faults = read(CLEAN)
    review, fix = workflow.steps
    assert faults == []
    assert workflow.inputs == {"area": None, "version": "1.10", "country": "no"}
    assert (workflow.limits.max_cost_usd, review.params["thinking"]) == (2.5, "off")
    items = {"type": "string", "enum": ["no", "1.10"]}
    assert review.params["outputSchema"] == {"type": "array", "maxItems": 5, "items": items}
    assert (fix.each, fix.params["network"], fix.params["merge"]) == ("review", False, True)
    assert fix.params["check"] == """for f in *.{py,c}; do awk '{print}' "${f}"; done"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        re.sub(r"(?m)^(  )+", lambda indent: "\t" * (len(indent[0]) // 2), CLEAN),
        re.sub(r"(?m)^    ", "\t", CLEAN),
        CLEAN.replace("maxItems: 5", "maxItems: '5'"),
        "\n\n---\n" + CLEAN.replace("  fix:", "\t\n\n  fix:  ") + "\n\n",
        CLEAN.replace("steps", "Steps").replace("outputSchema", "output_schema"),
        CLEAN.replace("each: review", "EACH: Review").replace("true", "Yes"),
        CLEAN.replace("2.50", "$2.50").replace("network: no", "network: FALSE"),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(saved):
    assert read(saved) == read(CLEAN)


def test_a_tab_within_a_prompt_stays():
    workflow, _ = read("steps:\n  a:\n    prompt: |\n      all:\n      \tcc a.c\n")
    assert workflow.steps[0].params["prompt"] == "all:\n\tcc a.c"


def test_a_schema_keeps_quoted_text_and_a_step_may_override_an_anchor():
    schema = "{type: [object, null], additionalProperties: no, enum: ['1', 1, true]}"
    text = f"steps:\n a: &a\n  prompt: x\n  outputSchema: {schema}\n b:\n  <<: *a\n  prompt: y"
    workflow, faults = read(text)
    typed = {"type": ["object", "null"], "additionalProperties": False, "enum": ["1", 1, True]}
    assert (faults, workflow.steps[1].params) == ([], {"prompt": "y", "outputSchema": typed})


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ("  a:\n    prompt: x\n    modle: m\n", "w:6: there is no field 'modle' here. Did you"),
        ("  a:\n    prompt: x\n    group: g\n", "w:6: a step cannot have `group`"),
        ("  a:\n    type: Plan\n", "w:4: the step `a` needs a `prompt`"),
        ("  a:\n    prompt: x\n    after: [b]\n", "w:6: there is no step 'b'"),
        ("  a:\n    prompt: x\n    after: a\n", "w:6: the steps wait for each other: a -> a"),
        ("  a:\n    prompt: x\n  A:\n    prompt: y\n", "w:6: the step `A` is there twice"),
        ("  a:\n    prompt: See {aera}\n", "w:5: {aera} is no input. Did you mean 'area'?"),
        ("  a:\n    prompt: See {item}\n", "w:5: {item} needs `each`"),
        ("  a:\n    prompt: {area}\n", "w:5: `prompt` must be text; put it in quotes"),
        ("  a:\n    prompt: See: this\n", "w:5: is not valid YAML"),
        ("  a:\n    prompt: |\n      x\n\tmerge: yes\n", "w:7: is not valid YAML"),
        ("  a:\n    prompt: x\n    check: make {area}\n", "w:6: `check` cannot hold {area}"),
        ("  a:\n    prompt: x\n    env: {A: '{area}'}\n", "w:6: `env` cannot hold {area}"),
        ("  a:\n    prompt: x\n    env: {API_KEY: k}\n", "w:6: `env` has API_KEY, which looks"),
        ("  a:\n    prompt: x\n    merge: maybe\n", "w:6: `merge` must be true or false"),
        ("  a:\n    prompt: x\n    maxCostUsd: 1,5\n", "w:6: `maxCostUsd` must be a number"),
        ("  a:\n    prompt: x\n    checkAttempts: 0\n", "w:6: `checkAttempts` is out of bounds"),
        ("  a:\n    prompt: x\n  b:\n    each: a\n    prompt: '{item}'\n", "w:7: `each` needs `a`"),
        (LISTS + "  b:\n    each: a\n    prompt: x\n", "w:9: a step with `each` needs {item}"),
        (
            LISTS + "  b:\n    each: a\n    prompt: a {item.f}\n",
            "w:9: the items of `a` have no `f`",
        ),
        ("  - prompt: x\n", "w:3: `steps` must have an indented `NAME:` for each step"),
        ("", "w:1: must have `steps`"),
    ],
)
def test_a_fault_is_named_with_its_line(steps, fault):
    _, diagnostics = read_workflow("w", f"inputs:\n  area:\nsteps:\n{steps}".encode(), "w")
    [error] = [str(each) for each in diagnostics if each.severity == "error"]
    assert error.startswith(fault)


def test_text_is_filled_in_once_and_other_braces_stay():
    values = {"area": "{home} \\1", "home": "h", "item": {"file": "a.py", "at": {"line": 3}}}
    text = '{Area} {item.file}:{item.at.line} {item.at} {{area}} {"a": {"b": 1}} ${HOME} {} { x }'
    filled = '{home} \\1 a.py:3 {"line": 3} {area} {"a": {"b": 1}} ${HOME} {} { x }'
    assert fill(text, values) == filled
    with pytest.raises(MissingField, match=r"item\.name"):
        fill("{item.name}", values)

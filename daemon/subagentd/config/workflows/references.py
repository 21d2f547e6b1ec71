"""Faults in what a workflow's steps refer to: each other, inputs and items. Pure."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from subagent_protocol.errors import suggest
from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagentd.config.workflows import placeholders
from subagentd.config.workflows.definition import Step, Workflow
from subagentd.config.workflows.placeholders import ITEM, TEXT_FIELDS, Placeholder


def faults(workflow: Workflow, path: str) -> Iterator[Diagnostic]:
    steps = {step.name: step for step in workflow.steps}
    try:
        TopologicalSorter({name: step.needs for name, step in steps.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        line = steps[cycle[0]].line_of("after", "each", "baseFrom")
        yield Diagnostic(path, f"the steps wait for each other: {' -> '.join(cycle)}", line)
    used = set()
    for step in workflow.steps:
        for field, message in _step_faults(step, steps):
            yield Diagnostic(path, message, step.line_of(field))
        source = steps[step.each] if step.each else None
        for field, value in step.params.items():
            for found in () if field == "outputSchema" else _within(value, workflow):
                used.add(found.name)
                if fault := _placeholder_fault(found, field, step, source, workflow):
                    yield Diagnostic(path, fault, step.line_of(field))
                elif doubt := _doubt(found, field, workflow):
                    yield Diagnostic(path, doubt, step.line_of(field), "warning")
    for name in (name for name in workflow.inputs if fold(name) not in used):
        message = f"no step uses the input `{name}`"
        yield Diagnostic(path, message, workflow.lines.get("inputs"), "warning")


def _within(value: Any, workflow: Workflow) -> Iterator[Placeholder]:
    if isinstance(value, str):
        yield from placeholders.find(value, workflow.inputs)
    elif isinstance(value, dict):
        yield from _within(" ".join(value.values()), workflow)


def _step_faults(step: Step, steps: dict[str, Step]) -> Iterator[tuple[str, str]]:
    if step.each:
        if steps[step.each].params.get("outputSchema", {}).get("type") not in ("array", ["array"]):
            yield "each", f"`each` needs `{step.each}` to have an `outputSchema` of `type: array`"
        found = placeholders.find(step.params.get("prompt", "{item}"), ())
        if not any(each.name == ITEM and not each.is_escaped for each in found):
            yield "prompt", "a step with `each` needs {item} or {item.FIELD} in its prompt"
    if step.base_from and ((base := steps[step.base_from]).each or "attempts" in base.params):
        yield "baseFrom", f"`baseFrom` needs one branch, and `{base.name}` has many agents"


def _placeholder_fault(
    found: Placeholder, field: str, step: Step, source: Step | None, workflow: Workflow
) -> str | None:
    is_input = found.name in map(fold, workflow.inputs)
    if field not in TEXT_FIELDS:
        if (is_input or found.name == ITEM) and not found.follows_dollar:
            return f"`{field}` cannot hold {found.text}: only prompts and labels are filled in"
        return None
    if found.is_escaped:
        return None
    if found.name == ITEM:
        if source:
            return _field_fault(found, source)
        return None if "each" in step.lines else f"{found.text} needs `each`"
    if not is_input:
        hint = suggest(found.name, workflow.inputs)
        return f"{found.text} is no input.{hint} For the text itself, write {{{found.text}}}"
    return f"{found.text}: an input is text, and has no fields" if found.fields else None


def _field_fault(found: Placeholder, source: Step) -> str | None:
    schema = source.params.get("outputSchema", {}).get("items")
    for field in found.fields:
        if not isinstance(schema, dict):
            return None
        properties = schema.get("properties")
        if not isinstance(properties, dict):
            if schema.get("type") not in ("string", "number", "integer", "boolean", "array"):
                return None
            properties = {}
        if (key := placeholders.key_for(field, properties)) is None:
            return f"the items of `{source.name}` have no `{field}`.{suggest(field, properties)}"
        schema = properties[key]
    return None


def _doubt(found: Placeholder, field: str, workflow: Workflow) -> str | None:
    if found.name not in map(fold, workflow.inputs):
        return None
    if field not in TEXT_FIELDS:
        return f"${found.text} in `{field}` is left to the shell, and is not the input"
    return (
        f"{found.text} is not filled in; {found.text[1:-1]} would be" if found.is_escaped else None
    )

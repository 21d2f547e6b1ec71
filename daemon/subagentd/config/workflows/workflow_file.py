"""Reads a workflow file, and names each fault that the file alone can show, with its line."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from subagent_protocol.errors import quote, suggest
from subagent_protocol.params import Spawn
from subagent_protocol.settings import Diagnostic
from subagent_protocol.spelling import fold
from subagent_protocol.workflows import WorkflowLimits
from subagentd.config.formats import field_values
from subagentd.config.formats.field_values import InvalidValue
from subagentd.config.formats.frontmatter import text_of
from subagentd.config.formats.json_file import BadFile
from subagentd.config.formats.yaml_values import (
    InvalidYaml,
    YamlField,
    YamlMapping,
    YamlRefused,
    load_fields,
)
from subagentd.config.workflows import placeholders, references
from subagentd.config.workflows.definition import Step, Workflow
from subagentd.config.workflows.step_values import LIMITS, SPAWN_PARAMS, STEP_FIELDS, Reader

MAX_STEPS = 100
TAB_WIDTHS = (2, 4, 8)
_STEP_NAME = re.compile(r"\w[\w.-]{0,59}")
_TOP_FIELDS = ("name", "description", "inputs", "steps", *LIMITS)
_SPAWN_FIELDS = {fold(name) for name in Spawn.__struct_encode_fields__}


def read_workflow(name: str, data: bytes, path: str) -> tuple[Workflow, list[Diagnostic]]:
    """With an error among the diagnostics, the workflow is only what could be read."""
    try:
        text = re.sub(r"(?m)^[ \t]+$", "", text_of(data, path))
    except BadFile as error:
        return Workflow(name=name), [error.diagnostic]
    # YAML allows no tab in an indent. Where there are no spaces, its width makes no difference.
    if not re.search(r"(?m)^\t* +[^\s#]", text):
        return _read(name, _without_tabs(text, 2), path)
    as_saved = _read(name, text, path)
    if as_saved[0].steps or "\t" not in text:
        return as_saved
    # Beside spaces it does, so take a width only if no other gives another sound workflow.
    readings = [_read(name, _without_tabs(text, width), path) for width in TAB_WIDTHS]
    sound = [each for each in readings if all(fault.severity != "error" for fault in each[1])]
    return sound[0] if sound and all(each == sound[0] for each in sound) else as_saved


def _without_tabs(text: str, width: int) -> str:
    return re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(width), text)


def _read(name: str, text: str, path: str) -> tuple[Workflow, list[Diagnostic]]:
    reader = _FileReader(path)
    try:
        workflow = reader.workflow(name, _load(text, path))
    except BadFile as error:
        return Workflow(name=name), [error.diagnostic]
    found = [*reader.diagnostics, *references.faults(workflow, path)]
    return workflow, sorted(found, key=lambda diagnostic: diagnostic.line or 0)


def _load(text: str, path: str) -> list[YamlField]:
    try:
        return load_fields(text, 1, marked=True)
    except YamlRefused as error:
        raise BadFile(path, error.message, error.line) from None
    except InvalidYaml as error:
        if not (mark := getattr(error.__cause__, "problem_mark", None)):
            message = "must be a YAML mapping with `steps`; quote text that begins with {, * or !"
            raise BadFile(path, message, error.line or 1) from None
        advice = "Quote text that holds `: ` or begins with a bracket, or put it below a `|`"
        if re.match(r" *\t", f"{text}\n".split("\n")[mark.line]):
            advice = "Indent with spaces or with tabs, not both"
        problem = getattr(error.__cause__, "problem", "")
        raise BadFile(path, f"is not valid YAML: {problem}. {advice}", mark.line + 1) from None


class _FileReader:
    def __init__(self, path: str) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._path = path

    def workflow(self, name: str, pairs: list[YamlField]) -> Workflow:
        fields = self._known(pairs, _TOP_FIELDS)
        limits = self._values(fields, LIMITS, lambda one: msgspec.convert(one, WorkflowLimits))
        described = self._values(fields, {"description": field_values.text})
        steps = list(self._members(fields.get("steps"), "step", _STEP_NAME.fullmatch))
        if not 0 < len(steps) <= MAX_STEPS and not self.diagnostics:
            line = fields["steps"].line if "steps" in fields else 1
            self._fault(f"must have `steps`, from 1 to {MAX_STEPS} of them", line)
        names = {fold(step.key): step.key for step in steps}
        return Workflow(
            name=name,
            description=str(described.get("description", "")),
            inputs=self._inputs(fields.get("inputs")),
            limits=msgspec.convert(limits, WorkflowLimits),
            steps=[self._step(step, names) for step in steps[:MAX_STEPS]],
            lines={key: field.line for key, field in fields.items()},
        )

    def _inputs(self, field: YamlField | None) -> dict[str, str | None]:
        inputs: dict[str, str | None] = {}
        for name, default, line in self._members(
            field, "input", re.compile(placeholders.NAME).fullmatch
        ):
            if fold(name) == placeholders.ITEM:
                self._fault("`item` is the item of `each`; give this input another name", line)
            elif isinstance(default, list | dict):
                self._fault(f"the input `{name}` takes its default as text, or nothing", line)
            inputs[name] = str(default) if isinstance(default, str) else None
        return inputs

    def _step(self, field: YamlField, steps: Mapping[str, str]) -> Step:
        pairs = field.value.pairs if isinstance(field.value, YamlMapping) else []
        fields = self._known(pairs, (*SPAWN_PARAMS, *STEP_FIELDS), _SPAWN_FIELDS)
        if "prompt" not in fields:
            self._fault(f"the step `{field.key}` needs a `prompt`", field.line)
        params = self._values(
            fields, SPAWN_PARAMS, lambda one: msgspec.convert({"prompt": "-"} | one, Spawn)
        )
        own = self._values(fields, STEP_FIELDS)

        def named(key: str, wanted: Iterable[str]) -> list[str]:
            for name in (name for name in wanted if fold(name) not in steps):
                hint = suggest(name, steps.values())
                self._fault(f"there is no step {quote(name)}.{hint}", fields[key].line)
            return [steps[fold(name)] for name in wanted if fold(name) in steps]

        def one_named(key: str) -> str | None:
            return next(iter(named(key, [own[key]])), None) if key in own else None

        if own.get("projectCheck") and (params.get("check") or params.get("noCheck")):
            message = "`projectCheck` cannot go with `check` or `noCheck`"
            self._fault(message, fields["projectCheck"].line)
        return Step(
            name=field.key,
            params=params,
            after=named("after", own.get("after", [])),
            each=one_named("each"),
            base_from=one_named("baseFrom"),
            project_check=own.get("projectCheck", False),
            lines={"": field.line} | {key: each.line for key, each in fields.items()},
        )

    def _members(
        self, field: YamlField | None, noun: str, is_name: Callable[[str], object]
    ) -> Iterator[YamlField]:
        if field and not isinstance(field.value, YamlMapping):
            self._fault(f"`{field.key}` must have an indented `NAME:` for each {noun}", field.line)
            return
        seen = set()
        for member in field.value.pairs if field else ():
            if not is_name(member.key):
                message = f"{quote(member.key)} is no name for a {noun}; use letters, digits and -"
                self._fault(message, member.line)
            elif fold(member.key) in seen:
                self._fault(f"the {noun} `{member.key}` is there twice", member.line)
            else:
                seen.add(fold(member.key))
                yield member

    def _known(
        self, pairs: list[YamlField], names: Iterable[str], refused: Iterable[str] = ()
    ) -> dict[str, YamlField]:
        """By their usual spelling, without those that are left empty."""
        spelling, fields = {fold(name): name for name in names}, dict[str, YamlField]()
        for pair in pairs:
            if name := spelling.get(fold(pair.key)):
                if fields.setdefault(name, pair).value != pair.value:
                    self._fault(f"`{name}` is there twice; keep one", pair.line)
            elif fold(pair.key) in refused:
                self._fault(f"a step cannot have `{pair.key}`", pair.line)
            else:
                hint = suggest(pair.key, spelling.values())
                self._fault(f"there is no field {quote(pair.key)} here.{hint}", pair.line)
        return {name: pair for name, pair in fields.items() if pair.value is not None}

    def _values(
        self,
        fields: Mapping[str, YamlField],
        readers: Mapping[str, Reader],
        validate: Callable[[dict[str, Any]], object] = len,
    ) -> dict[str, Any]:
        values = {}
        for name in (name for name in readers if name in fields):
            try:
                validate({name: (value := readers[name](fields[name].value))})
                values[name] = value
            except InvalidValue as error:
                self._fault(f"`{name}` {error}", fields[name].line)
            except msgspec.ValidationError as error:
                cause = str(error).partition(" - at ")[0]
                self._fault(f"`{name}` is out of bounds. {cause}", fields[name].line)
        return values

    def _fault(self, message: str, line: int) -> None:
        self.diagnostics.append(Diagnostic(self._path, message, line))

"""The spawn that a step stands for. Pure."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import Spawn
from subagent_protocol.saved_prompts import filled_in
from subagentd.config.workflows.definition import Step
from subagentd.config.workflows.placeholders import MissingField, fill

_LABEL_CHARS = {"name": 180, "description": 1000}


def spawn_for(step: Step, project: str, values: Mapping[str, Any] | None) -> Spawn:
    """Without `values`, for a trial, its text stays as it is. Raises RpcError."""
    params = step.params | {"cwd": folder_of(step, project)}
    try:
        if values is not None:
            params["prompt"] = filled_in(params["prompt"], fill(params["prompt"], values))
        for field, most in _LABEL_CHARS.items():
            label = params.get(field, "") if values is None else fill(params.get(field, ""), values)
            params[field] = " ".join(label.split())[:most] or None
        return msgspec.convert(params, Spawn)
    except MissingField as error:
        raise RpcError(ErrorKind.invalidParams, f"An item {error}.") from None
    except msgspec.ValidationError:
        raise RpcError(ErrorKind.invalidParams, "The prompt is blank once filled in.") from None


def folder_of(step: Step, project: str) -> str:
    return os.path.normpath(os.path.join(project, step.params.get("cwd", "")))

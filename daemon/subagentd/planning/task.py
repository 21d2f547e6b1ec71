"""A run's first message: its prompt, its attachments and what its answer must look like."""

import asyncio
import base64
import json
from collections.abc import Sequence

from subagent_protocol.attachments import Attachment, fault_of
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.file_content import as_text, fenced, media_type
from subagent_protocol.messages import Image, UserMessage
from subagent_protocol.params import RunOptions
from subagent_protocol.wire import now
from subagentd.providers.base import Model
from subagentd.run import output_schema


async def task_message(request: RunOptions, model: Model | None) -> UserMessage:
    """There is no `model` for an outside agent, which says only later whether it takes images."""
    parts, images = [request.prompt], tuple[Image, ...]()
    if request.attach:
        texts, images = await asyncio.to_thread(_attached, request.attach)
        parts += texts
    if images and model and not model.images:
        message = (
            f"{model.name} is not known to take images. Choose another model, or if it does, "
            'give it "input": ["text", "image"] in models.json.'
        )
        raise RpcError(ErrorKind.invalidParams, message)
    if (schema := request.output_schema) is not None:
        if fault := await asyncio.to_thread(output_schema.fault_of_schema, schema):
            raise RpcError(ErrorKind.invalidParams, f"`outputSchema` is no JSON Schema: {fault}.")
        parts.append(output_schema.instruction(schema))
    return UserMessage("\n\n".join(parts), "prompt", now(), images=images)


def _attached(files: Sequence[Attachment]) -> tuple[list[str], tuple[Image, ...]]:
    if fault := fault_of(files):
        raise RpcError(ErrorKind.invalidParams, fault)
    texts, images = [], []
    for file in files:
        name = json.dumps(file.name, ensure_ascii=False)
        if kind := media_type(file.data):
            images.append(Image(kind, base64.b64encode(file.data).decode()))
            texts.append(f"Attached image {len(images)}: {name}")
        else:
            text = (as_text(file.data) or "").replace("\r\n", "\n")
            texts.append(f"Attached file {name}:\n{fenced(text)}")
    return texts, tuple(images)

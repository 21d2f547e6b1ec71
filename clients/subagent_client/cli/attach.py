"""`--attach`, and an image on stdin."""

import os
from collections.abc import Sequence
from typing import BinaryIO

import click

from subagent_protocol.attachments import MAX_TOTAL_BYTES, Attachment, fault_of

ABOUT_THE_IMAGE = "Describe the attached image."


def _read(_: click.Context, __: click.Parameter, files: Sequence[BinaryIO]) -> list[Attachment]:
    attached: list[Attachment] = []
    for file in files:
        name = os.fsencode(os.path.basename(file.name)).decode(errors="replace").strip() or "file"
        try:
            attached = _with(attached, Attachment(name, file.read(MAX_TOTAL_BYTES + 1)))
        except OSError as error:
            raise click.BadParameter(f"{name} cannot be read: {error.strerror}") from None
    return attached


def attach_piped_image(image: bytes) -> str:
    """Returns the prompt that goes with it."""
    ctx = click.get_current_context()
    ctx.params["attach"] = _with(ctx.params["attach"], Attachment("<stdin>", image))
    return ABOUT_THE_IMAGE


def _with(attached: list[Attachment], file: Attachment) -> list[Attachment]:
    if fault := fault_of([*attached, file]):
        raise click.UsageError(fault)
    return [*attached, file]


attach_option = click.option(
    "--attach",
    metavar="FILE",
    type=click.File("rb"),
    multiple=True,
    is_eager=True,  # before the prompt, which may add to it
    callback=lambda ctx, param, files: [] if ctx.resilient_parsing else _read(ctx, param, files),
    help="Send an image or a text file with the prompt, - for stdin; repeatable.",
)

"""The image that a project's devcontainer.json names. Nothing else in that file is used."""

import glob
import os
import re
from pathlib import Path

from subagent_protocol.errors import quote
from subagentd.config.formats.json_file import BadFile, read_text_and_object
from subagentd.config.instructions.project_files import resolve

# In the specification's order of precedence.
_PLACES = (
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
    ".devcontainer/*/devcontainer.json",
)
_NOT_RUN = ("build", "dockerFile", "dockerComposeFile")
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}")
# With one of these in front, podman takes the rest for a path on this machine.
_TRANSPORT = re.compile(
    r"(dir|oci|oci-archive|docker-archive|docker-daemon|containers-storage|ostree|sif|tarball):"
)
_ADVICE = "give the engine an `image`"


def devcontainer_image(project: str) -> str:
    """Blocks. Raises BadFile."""
    top = os.path.realpath(project)
    for place in _PLACES:
        found = sorted(glob.glob(place, root_dir=top))
        images = {_image_in(top, os.path.join(top, name)) for name in found}
        if len(images) > 1:
            raise BadFile(f"{top}/.devcontainer", f"its folders name different images; {_ADVICE}")
        if images:
            return images.pop()
    raise BadFile(top, f"has no devcontainer.json; add one, or {_ADVICE}")


def _image_in(top: str, path: str) -> str:
    _, content = read_text_and_object(Path(resolve(path, top)), is_real=True)
    for key in _NOT_RUN:
        if content.get(key):
            raise BadFile(path, f"has `{key}`, and an engine builds nothing; {_ADVICE}")
    image = content.get("image")
    if not isinstance(image, str) or not (image := image.strip()):
        raise BadFile(path, f"names no image; add one, or {_ADVICE}")
    if "${" in image:
        raise BadFile(path, f"has a variable in its image, and none is filled in; {_ADVICE}")
    if not _IMAGE.fullmatch(image) or _TRANSPORT.match(image):
        raise BadFile(path, f"{quote(image)} is not the name of an image")
    return image

import json

import pytest

from subagentd.config.devcontainer import devcontainer_image
from subagentd.config.formats.json_file import BadFile
from tests.support.repo import write_files

FIRST, SECOND = ".devcontainer/devcontainer.json", ".devcontainer.json"


def naming(image, **more):
    return json.dumps({"image": image, **more})


def test_the_places_are_tried_in_the_order_of_the_specification(tmp_path):
    project = tmp_path / "a [project]"
    with pytest.raises(BadFile, match=r"has no devcontainer\.json"):
        devcontainer_image(str(project))
    images = ["docker:27-cli", "localhost:5000/a/b_c", f"a/b:1.2@sha256:{'0' * 64}"]
    for place, image in zip(
        [".devcontainer/a/devcontainer.json", SECOND, FIRST], images, strict=True
    ):
        write_files(project, {place: naming(image)})
        assert devcontainer_image(str(project)) == image


def test_several_folders_must_agree(tmp_path):
    write_files(tmp_path, {f".devcontainer/{n}/devcontainer.json": naming("one") for n in "ab"})
    assert devcontainer_image(str(tmp_path)) == "one"
    write_files(tmp_path, {".devcontainer/c/devcontainer.json": naming("two")})
    with pytest.raises(BadFile, match="different images"):
        devcontainer_image(str(tmp_path))


def test_a_file_is_read_as_an_editor_saves_it(tmp_path):
    text = '\ufeff// "image": "old"\r\n{\r\n"image": "new:1", /* why */ "runArgs": ["-x",],\r\n}'
    (tmp_path / SECOND).write_bytes(text.encode())
    assert devcontainer_image(str(tmp_path)) == "new:1"


def test_what_gives_no_image_is_refused_with_its_cause(tmp_path):
    for text, cause in {
        naming("a", build={"dockerfile": "Dockerfile"}): "has `build`",
        '{"dockerFile": "Dockerfile"}': "has `dockerFile`",
        '{"dockerComposeFile": ["compose.yml"]}': "has `dockerComposeFile`",
        naming(["a"]): "names no image",
        naming("a:${localEnv:TAG}"): "has a variable",
        naming("--privileged"): "not the name of an image",
        naming("a --privileged"): "not the name of an image",
        naming("oci-archive:/some/file"): "not the name of an image",
        '{"image": ': "not valid JSON",
        naming("a") + " " * (1 << 20): "larger than 1 MiB",
    }.items():
        write_files(tmp_path, {FIRST: text, SECOND: naming("unused")})
        with pytest.raises(BadFile, match=cause):
            devcontainer_image(str(tmp_path))


def test_a_link_is_followed_only_within_the_project(tmp_path):
    files = {
        "project/dev/devcontainer.json": naming("in"),
        "other/devcontainer.json": naming("out"),
    }
    write_files(tmp_path, files)
    link = tmp_path / "project/.devcontainer"
    link.symlink_to("dev")
    assert devcontainer_image(str(link.parent)) == "in"
    link.unlink()
    link.symlink_to("../other")
    with pytest.raises(BadFile, match="leads outside the project"):
        devcontainer_image(str(link.parent))

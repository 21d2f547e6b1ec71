"""A Mac installs subagentd without a compiler."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.needs import require

pytestmark = pytest.mark.slow
PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
PYTHONS = [
    classifier.split()[-1]
    for classifier in tomllib.loads(PYPROJECT.read_text())["project"]["classifiers"]
    if "Python :: 3." in classifier
]


@pytest.mark.parametrize("processor", ["aarch64", "x86_64"])
@pytest.mark.parametrize("python", PYTHONS)
def test_each_release_that_macos_13_would_get_has_a_wheel(python, processor):
    require((uv := Path(sys.executable).with_name("uv")).exists(), "needs uv")

    def resolve(*arguments, given=None):
        target = f"--python-version={python}", f"--python-platform={processor}-apple-darwin"
        done = subprocess.run(
            [uv, "pip", "compile", "-q", "--no-header", "--no-annotate", *target, *arguments],
            env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"},
            input=given,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    # An install takes the newest release even if it must build it, so the choice comes first.
    chosen = resolve(PYPROJECT, "--extra=azure", "--extra=bedrock", "--extra=vertex")
    # jsonrpcserver has no wheel, but is pure Python.
    assert resolve("-", "--only-binary=:all:", "--no-binary=jsonrpcserver", given=chosen) == chosen

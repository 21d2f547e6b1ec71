import subprocess
from pathlib import Path

from tests.support import outside
from tests.support.needs import require
from tests.vscode.editor import CLIENTS


def test_a_change_while_a_document_opens_is_shown():
    esbuild = CLIENTS / "node_modules/esbuild/bin/esbuild"
    require(esbuild.exists(), "needs `make vscode` to have run once")
    env = {"PATH": str(Path(outside.node()).parent)}
    source = CLIENTS / "vscode/src/documents.ts"
    code = subprocess.check_output([esbuild, "--format=cjs", source], env=env)
    script = Path(__file__).with_name("slow_opening.cjs")
    assert subprocess.check_output([outside.node(), script], input=code) == b"new\n"

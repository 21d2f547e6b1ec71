"""Real VS Code with the extension installed: code-server, in Chromium."""

import asyncio
import json
import re
import shlex
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support import outside
from tests.support.needs import require
from tests.support.repo import write_files

CLIENTS = Path(__file__).parents[2] / "clients"
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.colorTheme": "Default Light Modern",
    "chat.disableAIFeatures": True,
    "extensions.autoCheckUpdates": False,
    "telemetry.telemetryLevel": "off",
    "git.enabled": False,
    "comments.openView": "never",
}


class Editor:
    def __init__(self, browser):
        self._browser = browser

    async def do(self, on, method, *args):
        """Call Playwright's method on `page`, `keyboard` or the locator of a selector."""
        self._browser.stdin.write(
            json.dumps({"on": on, "method": method, "args": args}).encode() + b"\n"
        )
        answer = json.loads(await self._browser.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer.get("value")

    async def sees(self, selector, text=""):
        await self.do(_first(selector, text), "waitFor")

    async def loses(self, selector, text=""):
        await self.do(_first(selector, text), "waitFor", {"state": "detached"})

    async def click(self, selector, text=""):
        await self.do(_first(selector, text), "click")

    async def press(self, *keys):
        for key in keys:
            await self.do("keyboard", "press", key)

    async def pick(self, text):
        await self.click(".quick-input-list .monaco-list-row", text)

    async def answer(self, prompt, text):
        await self.sees(".quick-input-message", prompt)
        await self.do(".quick-input-box input", "fill", text)
        await self.do(".quick-input-box input", "press", "Enter")

    async def command(self, name):
        await self.press("F1")
        await self.do(".quick-input-box input", "fill", f">{name}")
        await self.pick(name)

    async def close_all(self):
        await self.command("View: Close All Editors")
        await self.loses(".tabs-container .tab")

    async def row_action(self, view, text, action):
        row = _first(rows(view), text)
        await self.do(row, "hover")
        await self.click(f"{row} >> a[aria-label^='{action}']")


def rows(view):
    return f".pane:has(.pane-header[aria-label^='{view}']) .monaco-list-row"


def _first(selector, text):
    has_text = f":has-text({json.dumps(text, ensure_ascii=False)})" if text else ""
    return f"{selector}{has_text} >> visible=true >> nth=0"


def _built_extension(env):
    is_set_up = (CLIENTS / "typescript/src/protocol.generated.ts").exists()
    require(is_set_up, "needs `make vscode` to have run once")
    subprocess.run(["npm", "run", "build"], cwd=CLIENTS / "vscode", env=env, check=True)
    return CLIENTS / "vscode/dist/subagentd.vsix"


@asynccontextmanager
async def opened(folder, env):
    """For an `isolated` test, whose namespace takes the processes that these two leave."""
    extension = _built_extension(env)
    # Its launcher runs the first `node` on the PATH, and its native modules are for its own.
    env = env | {"PATH": f"{Path(outside.code_server()).parent}:{env['PATH']}"}
    # VS Code takes the PATH of a login shell, which /etc/profile resets.
    write_files(Path(env["HOME"]), {".profile": f"export PATH={shlex.quote(env['PATH'])}\n"})
    data = Path(env["HOME"], "code")
    write_files(data, {"User/settings.json": json.dumps(SETTINGS)})
    program = [outside.code_server(), f"--user-data-dir={data}", f"--extensions-dir={data}/added"]
    subprocess.run([*program, "--install-extension", extension], env=env, check=True)
    options = ["--auth=none", "--bind-addr=127.0.0.1:0", "--disable-telemetry"]
    options += ["--disable-update-check", "--disable-workspace-trust"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": env, "limit": 1 << 24}
    driver = [Path(__file__).with_name("browser.cjs"), outside.package("playwright-core")]
    browser = await asyncio.create_subprocess_exec(
        outside.node(), *driver, outside.chromium(), **pipes
    )
    server = await asyncio.create_subprocess_exec(*program, *options, cwd=folder, **pipes)
    try:
        async for line in server.stdout:
            if address := re.search(r"listening on (http://\S+)", line.decode()):
                break
        editor = Editor(browser)
        await editor.do("page", "goto", f"{address[1]}?folder={folder}")
        yield editor
    finally:
        for log in data.glob("logs/*/exthost*/remoteexthost.log"):
            print(log.read_text())
        browser.stdin.close()
        await browser.wait()
        server.terminate()

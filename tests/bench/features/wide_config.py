"""Workflows, saved prompts, rules, hooks, patches and tool search, small and 100 times as large.

The large ones are 1,000 each of prompts, workflows, items in a step, deny rules, idle hooks and
hunks, 100 steps, 10 MB of attachments and 5,000 MCP tools. The columns are those of `wide_store`.
"""

import base64
import json
import sys

from tests.bench.features.wide_store import command, rows_of, table
from tests.bench.features.wide_tools import MCP_SERVER
from tests.support.model import HANG, call, steps
from tests.support.repo import write_files


async def use(rpc, *calls, expected=""):
    """A run in which these calls succeed, or else the last one says what is `expected`."""
    results = await rpc.tool_results((await rpc.run(steps(*calls)))["id"])
    assert len(results) == len(calls), results
    assert expected in str(results[-1]["content"]), results[-1]
    assert expected or not any(result["isError"] for result in results), results


async def prompt_jobs(daemon, rpc, scale):
    cwd = str(daemon.repo)
    saved = f"---\ndescription: One of many.\n---\nReview $1. {'word ' * 1000} $@"
    write_files(daemon.repo, {f".pi/prompts/f{n % 10}/p{n}.md": saved for n in range(10 * scale)})
    yield "prompts.list, all new", rpc.call("prompts.list", cwd=cwd)
    yield "subagent prompts", command(daemon, "prompts")
    yield "a saved prompt", rpc.run("/f1:p1 a")
    yield "a saved prompt, many arguments", rpc.run("/f1:p1" + " 'a b'" * 2000 * scale)
    data = base64.b64encode(b"a line of a log\n   \n" * 250 * scale).decode()
    files = [{"name": f"{n}.log", "data": data} for n in range(20)]
    yield "attachments", rpc.run("Read these.", attach=files, name="reader")
    yield "subagent logs, of those", command(daemon, "logs", "reader")


async def workflow_jobs(daemon, rpc, scale):
    cwd = str(daemon.repo)

    async def to_its_end(name):
        run = await rpc.call("workflows.run", name=name, cwd=cwd, maxItems=1000)
        await rpc.call("groups.wait", group=run["id"], cwd=cwd)
        run = await rpc.call("workflows.get", id=run["id"])
        assert run["status"] == "completed", run

    def fan(prompt):
        items = steps({"text": json.dumps([*range(10 * scale)])})
        listing = {"prompt": "{items}", "outputSchema": {"type": "array"}}
        each = {"each": "list", "prompt": "{work} {item}"}
        return {"inputs": {"items": items, "work": prompt}, "steps": {"list": listing, "do": each}}

    chain = {f"s{n}": {"prompt": "Go.", "after": [f"s{n - 1}"] * (n > 0)} for n in range(scale)}
    flows = {"chain": {"steps": chain}, "fan": fan("Do"), "stuck": fan(steps(HANG))}
    flows |= {f"w{n}": {"steps": {"one": {"prompt": "Go."}}} for n in range(10 * scale)}
    write_files(daemon.home, {f"workflows/{n}.yaml": json.dumps(flows[n]) for n in flows})
    yield "workflows.list, all new", rpc.call("workflows.list", cwd=cwd)
    yield "workflows.check", rpc.call("workflows.check", cwd=cwd)
    yield "workflows.run, a chain", to_its_end("chain")
    yield "workflows.run, each", to_its_end("fan")
    yield "workflows.get", rpc.call("workflows.get", id="fan", cwd=cwd)
    yield "workflows.runs", rpc.call("workflows.runs")
    yield "inbox.list, with those", rpc.call("inbox.list")
    await rpc.call("events.subscribe", events=["created"])
    stuck = (await rpc.call("workflows.run", name="stuck", cwd=cwd, maxItems=1000))["id"]
    await rpc.event("created", count=10 * scale + 1)
    yield "workflows.stop", rpc.call("workflows.stop", id=stuck)
    yield "workflows.retry", rpc.call("workflows.retry", id=stuck)
    await rpc.call("workflows.stop", id=stuck)
    yield "groups.remove, of those", rpc.call("groups.remove", group=stuck, cwd=cwd)


async def patch_jobs(daemon, rpc, scale):
    def patch(*lines):
        return call("apply_patch", input="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))

    body = "".join(f"def f{n}():\n    pass\n\n" for n in range(1000 * scale))
    write_files(daemon.repo, dict.fromkeys(["exact", "loose", "absent"], body))
    places = range(0, 1000 * scale, 100)
    hunks = [f"@@\n def f{n}():\n-    pass\n+    return" for n in places]
    yield "apply_patch, many hunks", use(rpc, patch("*** Update File: exact", *hunks))
    hunks = [f"@@ def f{n}(): \n-    pass \n+    return\n \n def f{n + 1}():" for n in places]
    yield "apply_patch, loose hunks", use(rpc, patch("*** Update File: loose", *hunks))
    missing = patch("*** Update File: absent", "@@\n def g():\n-    pass\n+    return")
    yield "apply_patch, no match", use(rpc, missing, expected="not found")
    added = [f"*** Add File: new/{n}\n" + "+a line\n" * 99 + "+end" for n in range(2 * scale)]
    yield "apply_patch, many files", use(rpc, patch(*added))


async def rule_jobs(daemon, rpc, scale):
    cwd, many = str(daemon.repo), range(10 * scale)
    write_files(daemon.repo, {f"src/{n // 100}/{n}.py": "x\n" for n in range(100 * scale)})
    shapes = ["Bash(tool{} run:*)", "Bash(git * b{})", "Read(**/key{}.*)", "Edit(/gen{}/**)"]
    rules = {"deny": [shapes[n % 4].format(n) for n in many]}
    rules["allow"] = [f"Bash(make t{n}:*)" for n in many]
    hook = [{"type": "command", "command": "cat >/dev/null"}]
    hooks = [{"matcher": f"mcp__s{n}__.*", "hooks": hook} for n in many]
    hooks.append({"matcher": "Write", "hooks": hook})
    settings = {"permissions": rules, "hooks": {"PreToolUse": hooks, "PostToolUse": hooks}}
    write_files(daemon.repo, {".claude/settings.json": json.dumps(settings)})
    yield "rules.list, all new", rpc.call("rules.list", cwd=cwd)
    yield "trust.get", rpc.call("trust.get", cwd=cwd)
    asked = (await rpc.call("trust.get", cwd=cwd))["untrusted"]
    yield "trust.set", rpc.call("trust.set", cwd=cwd, requests=asked)
    yield "trust.revoke", rpc.call("trust.revoke", cwd=cwd, grants=[])
    yield "subagent rules", command(daemon, "rules")
    yield "rules: a run with no call", rpc.run("hi")
    yield "rules: 10 reads", use(rpc, *[call("read", path="README.md")] * 10)
    yield "rules: grep", use(rpc, call("grep", pattern="absent"))
    yield "rules: find", use(rpc, call("find", pattern="*.py"))
    yield "rules: the first command", use(rpc, call("bash", command="true"))
    yield "rules: 10 commands", use(rpc, *(call("bash", command=f"echo {n}") for n in range(10)))
    script = "\n".join(f"echo {n} src/0/{n}.py | true" for n in range(2 * scale))
    yield "rules: a long script", use(rpc, call("bash", command=script))
    yield "hooks: a large write", use(rpc, call("write", path="out", content="x" * 5000 * scale))
    yield "daemon.doctor", rpc.call("daemon.doctor", cwd=cwd)


async def search_jobs(daemon, rpc, scale):
    server = {"command": sys.executable, "args": [str(MCP_SERVER)]}
    servers = {f"s{n}": server | {"env": {"ITEMS": str(10 * scale + 20)}} for n in range(5)}
    daemon.write_config("mcp.json", {"mcpServers": servers})
    yield "MCP tools: the first run", rpc.run("hi")
    yield "MCP tools: a later run", rpc.run("hi")
    search = call("search_tools", query="read item 7")
    yield "search_tools", use(rpc, search, expected="get_item_7")
    yield "call_tool", use(rpc, call("call_tool", name="mcp__s1__where", arguments="{}"))


async def survey(stage, scale):
    rows = {}
    for section in (prompt_jobs, workflow_jobs, patch_jobs, rule_jobs, search_jobs):
        daemon, rpc = await stage.start(maxTokens=0)
        rows |= await rows_of(daemon, rpc, scale, section)
        await daemon.close()
    return rows


async def measure(stage):
    for figure in table(await survey(stage, 1), await survey(stage, 100)):
        yield figure

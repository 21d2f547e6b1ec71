"""Finding out what is wrong. The checks themselves are the daemon's."""

import asyncio
import subprocess
import sys

import click

from subagent_client.cli.options import is_ci_set, json_option, open_client
from subagent_client.connection import decode
from subagent_client.display import output
from subagent_client.errors import DaemonUnavailable, NotRunning
from subagent_protocol import methods
from subagent_protocol.doctor import Examine, Finding, Report
from subagent_protocol.errors import RpcError

ANSWER_SECONDS = 45


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Check the daemon, store, model, git, sandbox, engines and config. Exits with 1 on a fault."""
    findings = _findings()
    if as_json:
        output.json_line(Report(findings))
    else:
        for each in findings:
            text = "\n".join(filter(None, [each.message, each.mend]))
            output.result(f"{each.level:9}{each.area:9}" + text.replace("\n", "\n" + " " * 18))
    is_faulty = any(each.level == "fault" for each in findings)
    return output.ExitStatus.FAILED if is_faulty else output.ExitStatus.OK


def _findings() -> list[Finding]:
    restart = "Run `subagent daemon restart`."
    try:
        return asyncio.run(_ask_daemon()).findings
    except NotRunning as error:
        state = Finding("daemon", "warning", str(error))
    except DaemonUnavailable as error:
        state = Finding("daemon", "fault", str(error))
    except RpcError as error:
        state = Finding("daemon", "fault", error.message, restart)
    except TimeoutError:
        mend = "End its process with SIGTERM, then run `subagent daemon start`."
        state = Finding("daemon", "fault", f"It did not answer in {ANSWER_SECONDS} s.", mend)
    return [state, *_without_daemon()]


async def _ask_daemon() -> Report:
    async with (
        asyncio.timeout(ANSWER_SECONDS),
        open_client("unless-stopped", ".", is_ci_set()) as client,
    ):
        request = Examine(cwd=client.cwd, env=client.environment())
        return await client.call(methods.DOCTOR, request)


def _without_daemon() -> list[Finding]:
    command = [sys.executable, "-P", "-m", "subagentd", "--doctor"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode == 0:
        return decode(done.stdout, Report).findings
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    mend = (
        "Run `subagentd --doctor` for the whole error. Reinstall subagentd if a module is missing."
    )
    return [Finding("daemon", "fault", f"The other checks could not run: {cause}", mend)]

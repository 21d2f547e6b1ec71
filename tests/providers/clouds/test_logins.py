"""The clouds' own libraries, each with made-up credentials and no way to a metadata server."""

import base64
import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.model import call, steps
from tests.support.needs import require

pytestmark = pytest.mark.slow


@pytest.fixture
def logins(cloud, root, env):
    for library in ("azure", "aws_bedrock_token_generator", "google"):
        require(find_spec(library) is not None, "needs the extras azure, bedrock and vertex")
    (root / "subject").write_text("me")
    account = {
        "type": "external_account",
        "audience": "test",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.root}/token",
        "credential_source": {"file": str(root / "subject")},
    }
    (root / "google.json").write_text(json.dumps(account))
    return env | {
        "all_proxy": "http://127.0.0.1:1",
        "no_proxy": "127.0.0.1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-west-2",
        "AWS_ACCESS_KEY_ID": "AKIAMADEUP",
        "AWS_SECRET_ACCESS_KEY": "hunter2-hunter2",
        "ANTHROPIC_BEDROCK_BASE_URL": cloud.root,
        "NO_GCE_CHECK": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": str(root / "google.json"),
        "GOOGLE_CLOUD_PROJECT": "p",
        "ANTHROPIC_VERTEX_BASE_URL": cloud.url,
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "IDENTITY_ENDPOINT": f"{cloud.root}/token",
        "IDENTITY_HEADER": "made-up",
        "ANTHROPIC_FOUNDRY_BASE_URL": f"{cloud.root}/anthropic",
    }


@pytest.mark.parametrize("name", ["azure", "vertex"])
async def test_a_token_is_renewed_in_the_middle_of_a_run(rpc, cloud, logins, name):
    cloud.script.extend([call("ls"), {"status": 401}])
    record = await rpc.run("hi", model=f"{name}/sonnet", env=logins)
    assert record["status"] == "completed" and record["usage"]["costUsd"] > 0
    sent = [each.headers["authorization"] for each in cloud.seen]
    assert sent == ["Bearer token-1", "Bearer token-1", "Bearer token-2"]


async def test_aws_signs_for_the_caller_whose_login_must_come_again(daemon, rpc, cloud, logins):
    agent = await rpc.spawn(steps({"hang": True}), model="bedrock/sonnet", env=logins)
    await cloud.requested(1)
    key = cloud.seen[0].headers["x-api-key"].removeprefix("bedrock-api-key-")
    assert b"AKIAMADEUP" in base64.b64decode(key) and b"us-west-2" in base64.b64decode(key)
    record = await (await daemon.restart()).wait(agent)
    assert record["reason"] == "noKey" and "AWS_ACCESS_KEY_ID" in record["error"]


async def test_a_failed_login_gives_the_librarys_reason(rpc, logins):
    env = logins | {"AWS_PROFILE": "nobody", "CLAUDE_CODE_USE_BEDROCK": "1"}
    refusal = await rpc.refused(
        "agents.spawn", prompt="hi", cwd=str(rpc.repo), model="haiku", env=env
    )
    assert "logging in failed. The config profile (nobody) could not" in refusal.message


@pytest.mark.parametrize("name", ["azure", "bedrock", "vertex"])
def test_a_missing_library_names_its_extra(name):
    program = (
        "import sys; from subagentd.providers.clouds.print_token import main;"
        "sys.modules.update(azure=None, google=None, aws_bedrock_token_generator=None);"
        f"sys.exit(main({name!r}, 'x'))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1 and f"uv tool install --reinstall '.[{name}]'" in done.stdout

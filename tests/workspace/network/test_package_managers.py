"""Real package managers, a loopback registry that wants a token, and no proxy set-up."""

import base64
import io
import json
import ssl
import sys
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest
import trustme
from aiohttp import web

from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.packages import tarball
from tests.support.repo import git, make_repo, write_files

pytestmark = pytest.mark.slow

TOKEN = "stand-in-5f1c9e7a42d8"
BASIC = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()


def wheel():
    files = {
        "demo.py": "print('installed')",
        "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "demo-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


@pytest.fixture(params=["http", "https"])
async def registry(request, repo):
    """Its address, and its files by path."""
    files, context = {}, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (authority := trustme.CA()).issue_cert("registry.test").configure_cert(context)
    authority.cert_pem.write_to_path(repo / "ca.pem")

    async def serve(asked):
        if asked.headers.get("Authorization") not in (BASIC, f"Bearer {TOKEN}", TOKEN):
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="r"'})
        if (body := files.get(asked.path)) is None:
            return web.Response(status=404)
        kind = "text/html" if asked.path.endswith("/") else "application/octet-stream"
        return web.Response(body=body, content_type=kind)

    await (runner := web.ServerRunner(web.Server(serve))).setup()
    tls = context if request.param == "https" else None
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    yield f"{request.param}://registry.test:{runner.addresses[0][1]}", files
    await runner.cleanup()


@pytest.fixture
def install(stubbed_rpc, registry, env):
    async def run(command):
        rpc, port = stubbed_rpc, registry[0].rpartition(":")[2]
        hosts = ["registry.test", f"127.0.0.1:{port}"]
        await rpc.call("settings.set", key="allowedHosts", value=hosts)
        await rpc.call("settings.set", key="passEnv", value=["REGISTRY_TOKEN"])
        script = steps(call("bash", command=f"echo $REGISTRY_TOKEN; {command}"))
        record = await rpc.run(script, env=env | {"REGISTRY_TOKEN": TOKEN} | toolchain_homes())
        [result] = await rpc.tool_results(record["id"])
        assert "installed" in result["content"].splitlines(), result["content"]
        assert TOKEN not in json.dumps(await rpc.transcript(record["id"]))

    return run


def toolchain_homes():
    """rustup looks under HOME, which is a scratch folder here."""
    rustup = Path.home() / ".rustup"
    return {"RUSTUP_HOME": str(rustup)} if rustup.is_dir() else {}


def with_login(url):
    return url.replace("://", "://me:$REGISTRY_TOKEN@")


@pytest.mark.parametrize("program", ["pip", "uv"])
async def test_pip_and_uv(install, registry, program):
    url, files = registry
    files["/simple/demo/"] = b'<a href="/demo-1.0-py3-none-any.whl">demo-1.0-py3-none-any.whl</a>'
    files["/demo-1.0-py3-none-any.whl"] = wheel()
    start = f"{sys.executable} -m pip --isolated --disable-pip-version-check install --cert ca.pem"
    start = f"PIP_CONFIG_FILE=/dev/null {start}"
    if url.startswith("http:"):
        start += " --trusted-host registry.test"
    if program == "uv":
        require((uv := Path(sys.executable).with_name("uv")).exists(), "needs uv")
        start = f"SSL_CERT_FILE=ca.pem {uv} pip install --no-config --python {sys.executable}"
    await install(f"{start} --target t -i {with_login(url)}/simple demo && python3 t/demo.py")


async def test_npm(install, registry, repo):
    require("npm", "needs npm")
    url, files = registry
    about = {"name": "demo", "version": "1.0.0"}
    package = {"package.json": json.dumps(about), "index.js": "console.log('installed')"}
    files["/demo.tgz"] = tarball({f"package/{name}": text for name, text in package.items()})
    versions = {"1.0.0": about | {"dist": {"tarball": f"{url}/demo.tgz"}}}
    files["/demo"] = json.dumps({"name": "demo", "versions": versions}).encode()
    settings = [f"registry={url}", f"{url.partition(':')[2]}/:_authToken=${{REGISTRY_TOKEN}}"]
    settings += ["cafile=ca.pem", "audit=false", "update-notifier=false", "cache=/tmp/npm"]
    write_files(repo, {"package.json": "{}", ".npmrc": "\n".join(settings)})
    await install("npm install demo && node node_modules/demo")


async def test_cargo(install, registry, repo):
    require("cargo", "needs cargo")
    url, files = registry
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    crate = tarball({"demo-1.0.0/Cargo.toml": manifest.format("demo"), "demo-1.0.0/src/lib.rs": ""})
    entry = {"name": "demo", "vers": "1.0.0", "deps": [], "features": {}}
    files["/de/mo/demo"] = json.dumps(entry | {"cksum": sha256(crate).hexdigest()}).encode()
    files["/config.json"] = json.dumps({"dl": f"{url}/dl", "auth-required": True}).encode()
    files["/dl/demo/1.0.0/download"] = crate
    needs = '[dependencies]\ndemo = { version = "1", registry = "own" }'
    write_files(repo, {"Cargo.toml": manifest.format("app") + needs, "src/lib.rs": ""})
    own = f"CARGO_REGISTRIES_OWN_INDEX=sparse+{url}/ CARGO_REGISTRIES_OWN_TOKEN=$REGISTRY_TOKEN"
    more = "CARGO_REGISTRIES_OWN_CREDENTIAL_PROVIDER=cargo:token CARGO_HTTP_CAINFO=$PWD/ca.pem"
    await install(f"CARGO_HOME=/tmp/cargo {own} {more} cargo fetch && echo installed")


async def test_git(install, registry, root):
    url, files = registry
    git(source := make_repo(root / "source", {"f": "installed\n"}), "update-server-info")
    for path in filter(Path.is_file, (source / ".git").rglob("*")):
        files[f"/{path.relative_to(source / '.git')}"] = path.read_bytes()
    await install(f"GIT_SSL_CAINFO=ca.pem git clone {with_login(url)}/ /tmp/c && cat /tmp/c/f")

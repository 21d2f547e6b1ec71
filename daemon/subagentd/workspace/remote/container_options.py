"""The options of `podman run` or `docker run` that make an agent's container. No I/O."""

import re
from collections.abc import Set

import msgspec

from subagent_protocol.settings import EngineSettings

_USUAL_USER = "1000:1000"
_CONFINED = (
    *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--privileged=false", "--ipc=private"),
    *("--init=false", "--read-only=false", "--no-healthcheck", "--log-driver=none"),
)
# These undo what a containers.conf may say. Docker has none, and a remote podman only some.
_WHERE_OFFERED = (
    *("--env-host=false", "--http-proxy=false", "--unsetenv-all"),
    *("--image-volume=ignore", "--systemd=false"),
)
# Fedora's and RHEL's mounts.conf would put this machine's subscription keys in /run/secrets.
_PODMAN = ("--pid=private", "--uts=private", "--tmpfs=/run/secrets")
_DOCKER = ("--pids-limit=8192",)  # podman has a limit of its own
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class ImageConfig(msgspec.Struct, rename="pascal"):
    user: str = ""
    env: list[str] | None = None


def offered_options(help_text: str) -> frozenset[str]:
    return frozenset(re.findall(r"(?m)^\s+(?:-\w, )?(--[a-z-]+)", help_text))


def is_podman(offered: Set[str]) -> bool:
    """Its name does not tell, since podman is often installed as `docker`."""
    return "--pod" in offered


def run_options(settings: EngineSettings, image: ImageConfig, offered: Set[str]) -> list[str]:
    is_root = image.user.partition(":")[0] in ("", "0", "root")
    options = [*_CONFINED, f"--user={_USUAL_USER if is_root else image.user}", "--workdir=/"]
    options += _PODMAN if is_podman(offered) else _DOCKER
    options += [option for option in _WHERE_OFFERED if option.partition("=")[0] in offered]
    options += [f"--env={name}={value}" for name, value in _variables(image, offered).items()]
    if not settings.network:
        options.append("--network=none")
    if cpu := settings.resources.cpu:
        cores = float(cpu[:-1]) / 1000 if isinstance(cpu, str) and cpu[-1] == "m" else float(cpu)
        options.append(f"--cpus={cores:.3f}")
    if memory := settings.resources.memory:
        options += [f"--memory={_bytes(memory)}", f"--memory-swap={_bytes(memory)}"]
    return options


def _variables(image: ImageConfig, offered: Set[str]) -> dict[str, str]:
    variables = {"PATH": _USUAL_PATH}
    if "--http-proxy" not in offered:
        # Docker fills these in from its config.json, passwords and all, unless they are given.
        variables |= {spelled: "" for name in _PROXIES for spelled in (name, name.upper())}
    for name, _, value in (entry.partition("=") for entry in image.env or ()):
        variables[name] = value
    return variables


def _bytes(quantity: str) -> int:
    number = quantity.rstrip("kKMGTi")
    base: int = 1024 if quantity.endswith("i") else 1000
    return round(float(number) * float(base ** " KMGT".index(quantity[len(number)].upper())))

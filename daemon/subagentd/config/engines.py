"""An engine's settings as one project may use them."""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.settings import LOCAL_ENGINE, Diagnostic, EngineSettings, Settings
from subagent_protocol.spelling import fold
from subagentd.config.devcontainer import devcontainer_image
from subagentd.config.formats.json_file import BadFile


def is_local(name: str) -> bool:
    return fold(name) == LOCAL_ENGINE


def takes_projects_image(engine: EngineSettings) -> bool:
    return engine.kind == "container" and not engine.image


def trust_requests(settings: Settings, root: str) -> list[str]:
    """Blocks."""
    if not any(map(takes_projects_image, settings.engines.values())):
        return []
    try:
        return [_trust_request(devcontainer_image(root))]
    except BadFile:
        return []


def named(name: str, settings: Settings, faults: Sequence[Diagnostic]) -> EngineSettings:
    """`faults` are those of the settings files, which may be why there is no such engine."""
    if engine := settings.engines.get(name):
        return engine
    known = ", ".join([*settings.engines, LOCAL_ENGINE])
    causes = "".join(f" {fault}" for fault in faults if "engines" in fault.message)
    message = f"There is no `engine` {quote(name)}. The engines are: {known}.{causes}"
    raise RpcError(ErrorKind.invalidParams, message)


def completed(
    name: str, engine: EngineSettings, root: str | None, granted: Container[str]
) -> EngineSettings:
    """Blocks. With its image. Raises RpcError if it cannot be used."""
    if engine.kind == "kubernetes" and not engine.network:
        cause = 'cannot keep a pod off the network. To accept that, give it `"network": true`'
        raise _unusable(name, cause)
    if engine.image:
        return engine
    if not (takes_projects_image(engine) and root):
        raise _unusable(name, "needs an `image` in its settings")
    try:
        image = devcontainer_image(root)
    except BadFile as error:
        raise _unusable(name, f"has no `image`, and cannot take the project's. {error}") from None
    if _trust_request(image) not in granted:
        cause = f"would take the image {image} from devcontainer.json. Run `subagent trust` first"
        raise _unusable(name, cause)
    return replace(engine, image=image)


def _trust_request(image: str) -> str:
    return f"run agents in the image {image}"


def _unusable(name: str, cause: str) -> RpcError:
    return RpcError(ErrorKind.badConfig, f"The engine {quote(name)} {cause.rstrip('.')}.")

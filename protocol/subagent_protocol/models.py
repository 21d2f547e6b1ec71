"""The models that can be used."""

from subagent_protocol.params import Environment, Folder
from subagent_protocol.wire import Params, Wire


class ListModels(Params):
    cwd: Folder | None = None
    env: Environment | None = None


class ModelInfo(Wire, kw_only=True):
    """Prices are dollars for a million tokens. Null is unknown, and `estimated` is assumed."""

    name: str
    api: str
    context_window: int | None
    input_price: float | None
    output_price: float | None
    default: bool
    estimated: bool = False


class ModelList(Wire):
    """`faults` names the providers that could not be asked, and why."""

    models: list[ModelInfo]
    faults: list[str]

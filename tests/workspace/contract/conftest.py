from tests.support.containers import container_engine, podman  # noqa: F401
from tests.workspace.contract.places import engine, place  # noqa: F401

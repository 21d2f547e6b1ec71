"""The fields that are read from the cluster's Jobs, pods and events."""

from typing import Generic, TypeVar

from msgspec import Struct, field

T = TypeVar("T")


class _Part(Struct, frozen=True, rename="camel"):
    pass


class Listing(_Part, Generic[T], frozen=True):
    items: list[T]


class Metadata(_Part, frozen=True):
    name: str = ""
    labels: dict[str, str] = {}
    deletion_timestamp: str | None = None


class Detail(_Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class State(_Part, frozen=True):
    waiting: Detail | None = None
    running: Detail | None = None
    terminated: Detail | None = None


class ContainerStatus(_Part, frozen=True):
    name: str
    image: str = ""
    state: State = State()


class Condition(_Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class Status(_Part, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = []
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []

    def condition(self, kind: str, status: str) -> Condition | None:
        return next((c for c in self.conditions if (c.type, c.status) == (kind, status)), None)


class Workload(_Part, frozen=True):
    """A Job or a pod."""

    kind: str
    metadata: Metadata
    status: Status = field(default_factory=Status)


class Event(_Part, frozen=True):
    involved_object: Metadata
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None

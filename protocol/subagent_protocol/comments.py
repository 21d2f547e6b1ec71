"""Review comments, which wait until a person sends them to their agent."""

from typing import Annotated, Literal

from msgspec import Meta

from subagent_protocol.params import AgentRef, Environment
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Wire

Number = Annotated[int, Meta(ge=1, le=10**9)]


class AddComment(AgentRef, kw_only=True):
    """Give `path` and `line`, or neither. Lines count from 1 in the agent's version of the file.

    `path` is as in `agents.diff`, or absolute in the checkout or the worktree. A diff's
    numbers shift when the target changes the file, so with `lineText` the nearest line that reads
    so is meant.
    """

    text: Annotated[str, Meta(pattern=r"\S", max_length=20_000)]
    path: Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=4096)] | None = None
    line: Number | None = None
    end_line: Number | None = None
    line_text: str | None = None


class Comment(Wire):
    """`quote` has its lines as they were when it was made. `endLine` is there for a range."""

    number: int
    text: str
    path: str | None = None
    line: int | None = None
    end_line: int | None = None
    quote: str | None = None

    @property
    def place(self) -> str:
        end = f"-{self.end_line}" if self.end_line else ""
        return f"{self.path}:{self.line}{end}" if self.path else ""


class CommentList(Wire):
    """Oldest first."""

    id: str
    comments: list[Comment]


class RemoveComments(AgentRef, kw_only=True):
    """Without `numbers`, all of them."""

    numbers: Annotated[list[Number], Meta(max_length=1000)] | None = None


class SendComments(AgentRef, kw_only=True):
    """`approveAll` and `env` are those of the resume."""

    approve_all: bool = False
    env: Environment | None = None


class CommentsSent(Wire):
    agent: AgentRecord
    count: int
    how: Literal["resumed", "steered"]

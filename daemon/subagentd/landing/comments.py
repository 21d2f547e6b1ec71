"""Collecting a person's review comments, and sending them to the agent as one message."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from subagent_protocol.comments import (
    AddComment,
    Comment,
    CommentList,
    CommentsSent,
    RemoveComments,
    SendComments,
)
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import AgentRef, Resume
from subagentd.agents.manager import AgentManager
from subagentd.agents.registry import AgentRegistry
from subagentd.landing.quoting import quote_lines
from subagentd.run.checkpoints import checkpoint_root
from subagentd.run.services import RunServices
from subagentd.store.comments import CommentStore

MAX_COMMENTS = 200
OPENING = (
    "Your work was reviewed. Deal with each comment below, or say why you did not. Paths are from "
    "the top of the project. Quoted lines are as the reviewer saw them, and may have moved since."
)


class Comments:
    def __init__(
        self,
        store: CommentStore,
        registry: AgentRegistry,
        agents: AgentManager,
        services: RunServices,
    ) -> None:
        self._store = store
        self._registry = registry
        self._agents = agents
        self._services = services

    async def add(self, request: AddComment, turn: asyncio.Lock) -> Comment:
        async with self._waiting(request, turn) as (agent_id, comments):
            if len(comments) >= MAX_COMMENTS:
                message = f"{MAX_COMMENTS} comments are waiting for it. Send them first."
                raise RpcError(ErrorKind.limitExceeded, message)
            comment = Comment(comments[-1].number + 1 if comments else 1, request.text)
            if request.path or request.line or request.end_line:
                await self._place(comment, agent_id, request)
            async with self._registry.lock(agent_id):
                await self._registry.latest(agent_id)  # raises if it has been removed meanwhile
                self._store.add(agent_id, comment)
        await self._store.change_stored()
        return comment

    async def listing(self, reference: AgentRef, turn: asyncio.Lock) -> CommentList:
        async with self._waiting(reference, turn) as (agent_id, comments):
            return CommentList(agent_id, comments)

    async def remove(self, request: RemoveComments, turn: asyncio.Lock) -> CommentList:
        async with self._waiting(request, turn) as (agent_id, comments):
            known = {comment.number for comment in comments}
            numbers = known if request.numbers is None else set(request.numbers)
            if unknown := numbers - known:
                message = f"Agent {agent_id} has no comment {min(unknown)}. List its comments."
                raise RpcError(ErrorKind.notFound, message)
            self._store.remove(agent_id, (c for c in comments if c.number in numbers))
        await self._store.change_stored()
        return CommentList(agent_id, [c for c in comments if c.number not in numbers])

    async def send(self, request: SendComments, turn: asyncio.Lock) -> CommentsSent:
        async with self._waiting(request, turn) as (agent_id, comments):
            if not comments:
                raise RpcError(ErrorKind.wrongState, f"Agent {agent_id} has no comments to send.")
            resume = Resume(
                id=agent_id,
                prompt="\n\n".join([OPENING, *map(_as_text, comments)]),
                approve_all=request.approve_all,
                env=request.env,
            )
            record, was_resumed = await self._agents.steer_or_resume(
                resume, partial(self._store.remove, agent_id, comments)
            )
        return CommentsSent(record, len(comments), "resumed" if was_resumed else "steered")

    @asynccontextmanager
    async def _waiting(
        self, reference: AgentRef, turn: asyncio.Lock
    ) -> AsyncIterator[tuple[str, list[Comment]]]:
        """An agent's id and comments, which no one else can change or send meanwhile."""
        async with turn:
            agent_id = (await self._registry.find(reference)).id
            async with self._registry.lock(f"comments {agent_id}"):
                yield agent_id, await self._store.load(agent_id)

    async def _place(self, comment: Comment, agent_id: str, request: AddComment) -> None:
        if not (request.path and request.line):
            raise RpcError(ErrorKind.invalidParams, "Give `path` and `line` together, or neither.")
        first, last = request.line, request.end_line or request.line
        if last < first:
            raise RpcError(ErrorKind.invalidParams, f"The range {first}-{last} runs backwards.")
        owner = await self._registry.latest(agent_id)
        if not owner.spec.tree and (shared := owner.spec.ancestor_tree):
            owner = await self._registry.latest(shared.agent_id)
        root = checkpoint_root(self._services.checkpoints, owner)
        comment.path, start, comment.quote = await quote_lines(
            owner, root, self._services.worktrees, request.path, first, last, request.line_text
        )
        comment.line, comment.end_line = start, start + last - first if last > first else None


def _as_text(comment: Comment) -> str:
    quoted = [] if comment.quote is None else [f"> {line}" for line in comment.quote.split("\n")]
    return "\n".join([f"On {comment.place or 'the work as a whole'}:", *quoted, comment.text])

"""What was decided for a run before it began."""

from itertools import pairwise
from typing import Any, Literal

from msgspec import UNSET, UnsetType, field

from subagent_protocol.settings import EngineSettings, RunnerSettings
from subagent_protocol.wire import ThinkingLevel, Value
from subagentd.admission.budget import Caps
from subagentd.config.instructions.rule_files import ScopedRule
from subagentd.config.rules.definitions import Hook
from subagentd.config.rules.offered_tools import mcp_tools_left, tools_left
from subagentd.git.tree_plan import TreePlan
from subagentd.policy.access import Access

MergeChoice = Literal["merge", "fix"] | UnsetType


class RunnerPlan(Value, frozen=True):
    """An outside agent. The `secrets` of its settings are those that the caller had."""

    name: str
    settings: RunnerSettings
    asked: dict[str, str] | UnsetType = UNSET
    """The caller's `model` and `thinking`, in the agent's words."""
    wished: dict[str, str] | UnsetType = UNSET
    """The type's, which count if the agent offers them."""
    prefers_login: bool | UnsetType = UNSET


class EnginePlan(Value, frozen=True):
    name: str
    settings: EngineSettings
    """With the image, even if that came from the project."""


class AgentSpec(Value, frozen=True, kw_only=True):
    """It is stored, so it holds no secret."""

    system_prompt: str
    tools: tuple[str, ...]
    locked: list[str]
    thinking: ThinkingLevel | None
    max_turns: int
    grace_turns: int
    caps: Caps
    asked_caps: dict[str, float]
    fallback_models: list[str] | None
    provider_limit: int | None
    env: dict[str, str]
    access: Access
    approval_seconds: int = 600
    tree: TreePlan | None
    worktree_setup: str | None
    ancestor_tree: TreePlan | None = field(default=None, name="hostTree")
    """For a child that has no worktree of its own."""
    base_from: str | None = None
    question_seconds: int = 600
    check_attempts: int = 3
    default_check: bool | UnsetType = UNSET
    """Whether its check, if it has one, is the setting's."""
    output_schema: dict[str, Any] | None = None
    subagents: tuple[str, ...] = ()
    depth: int = 0
    project: str
    mcp_tools: tuple[str, ...] = ()
    has_callers_servers: bool | UnsetType = UNSET
    """Its request had MCP servers, which only `RunState` holds. Unset, never False."""
    runner: RunnerPlan | None = None
    proxies: dict[str, str] | UnsetType = UNSET
    """The caller's that need a login, without it."""
    account_variables: tuple[str, ...] | UnsetType = UNSET
    """The names of those that choose its account at the provider, and that the daemon lacks."""
    accounts: dict[str, bool] | UnsetType = UNSET
    """Each of ACCOUNT_VARIABLES that its caller had set, and whether its model uses it."""
    pass_env: tuple[str, ...] | UnsetType = UNSET
    """The names of those of its credentials that its commands get."""
    hooks: tuple[Hook, ...] | UnsetType = UNSET
    """Those that may run. Unset if there are none."""
    scoped_rules: tuple[ScopedRule, ...] | UnsetType = UNSET
    """Instruction files that wait for a call on a matching path. Unset if there are none."""
    compact_at: int | UnsetType = UNSET
    """Unset if it is left to the default."""
    merge: MergeChoice = UNSET
    """Its work joins the merge queue when a run succeeds, with or without the option `fix`."""
    situations: dict[int, str] | UnsetType = UNSET
    """By the position of each run's prompt, what the model is told with it. Empty if no news."""
    unattended: bool | UnsetType = UNSET
    """No one is there to approve or answer, so nothing waits for that. Unset, never False."""
    stop_on_disconnect: bool | UnsetType = UNSET
    """It ends with its caller's connection, and so with this daemon. Unset, never False."""
    prompt_breaks: tuple[int, ...] | UnsetType = UNSET
    """The offsets in the system prompt up to which other agents may have the same."""
    engine: EnginePlan | UnsetType = UNSET
    """Where its commands run. Unset for this machine."""

    @property
    def prompt_sections(self) -> list[str]:
        ends = (0, *(self.prompt_breaks or ()), None)
        return [self.system_prompt[start:end] for start, end in pairwise(ends)]

    @property
    def stored_variables(self) -> dict[str, str]:
        """All that is known of its credentials after a restart."""
        return self.env | (self.proxies or {})

    @property
    def offered_tools(self) -> tuple[str, ...]:
        """`tools` stays whole, so that one comes back with the first run after its rule is gone."""
        return tools_left(self.tools, self.access.rules or ())

    @property
    def offered_mcp_tools(self) -> tuple[str, ...]:
        return mcp_tools_left(self.mcp_tools, self.access.rules or ())

    @property
    def working_tree(self) -> TreePlan | None:
        return self.tree or self.ancestor_tree

    def is_out_of_turns(self, turns: int) -> bool:
        return self.max_turns > 0 and turns >= self.max_turns + self.grace_turns

"""Turns a request into all that a run needs, or refuses it before anything runs."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.agent_types import TypeInfo
from subagent_protocol.delegation import DELEGATING, describe_types
from subagent_protocol.environment import with_companions, without_secrets
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.messages import UserMessage
from subagent_protocol.params import Fork, RunOptions, Spawn
from subagent_protocol.records import AgentRecord, Status, Worktree
from subagent_protocol.settings import Settings
from subagent_protocol.wire import now
from subagentd.admission.budget import Caps
from subagentd.checkpoints.manager import Checkpoints
from subagentd.config.instructions.prompt_context import ContextLoader, PromptContext
from subagentd.config.projects import Projects
from subagentd.config.rules.definitions import Rule
from subagentd.config.saved_prompts.finder import PromptFinder
from subagentd.config.settings.manager import SettingsManager
from subagentd.git.manager import WorktreeManager
from subagentd.git.planning import git_variables
from subagentd.git.tree_plan import TreePlan
from subagentd.planning import engines, inheritance
from subagentd.planning.credentials import CredentialSources
from subagentd.planning.guarded_files import readable_types, require_readable
from subagentd.planning.inheritance import Parent
from subagentd.planning.models import first_model
from subagentd.planning.new_record import new_record
from subagentd.planning.options import (
    choose,
    first_access,
    later_access,
    refuse_overreach,
    tool_env,
    wants_tree,
    within_locks,
    within_turns,
)
from subagentd.planning.origin import inherited_context, session_of
from subagentd.planning.plan import Plan, PlanFinisher
from subagentd.planning.rules import rules_for_prompt, with_rules
from subagentd.planning.run_defaults import budgets_of, follows_setting, with_defaults
from subagentd.planning.saved_prompts import PromptExpander
from subagentd.planning.sessions import Sessions
from subagentd.planning.system_prompt import assemble, with_paths
from subagentd.policy.env_files import ProjectSecrets
from subagentd.policy.instruction_guard import InstructionGuard
from subagentd.policy.tree_notes import by_alias
from subagentd.run.context import Credentials
from subagentd.run.progress import Progress
from subagentd.run.spec import AgentSpec
from subagentd.runner.acp import capabilities


class Planner:
    def __init__(
        self,
        projects: Projects,
        settings: SettingsManager,
        credentials: CredentialSources,
        sessions: Sessions,
        contexts: ContextLoader,
        prompts: PromptFinder,
        worktrees: WorktreeManager,
        checkpoints: Checkpoints,
        pin_engine: engines.Pin,
        daemon_env: Mapping[str, str],
    ) -> None:
        self._projects = projects
        self._settings = settings
        self._credentials = credentials
        self._sessions = sessions
        self._contexts = contexts
        self._prompts = PromptExpander(prompts, projects)
        self._finisher = PlanFinisher(settings, credentials)
        self._engines = engines.EnginePlanner(projects, pin_engine)
        self._worktrees = worktrees
        self._checkpoints = checkpoints
        self._daemon_tool_env = without_secrets(daemon_env)

    async def child_type(self, request: Spawn, parent: AgentSpec) -> str:
        """The one that it would get, which may be the default or the fallback."""
        name = inheritance.asked_type(request.type, parent)
        cwd, project = await self._projects.for_spawn(request.cwd or parent.project, name)
        fallback = self._settings.current(project.root or cwd).fallback_subagent
        return project.types.resolve(name, fallback)[0].name

    async def first_run(
        self,
        request: Spawn,
        parent: Parent | None = None,
        *,
        stored_env: Mapping[str, str] | None = None,
    ) -> Plan:
        """Planning a tree is the one step that leaves a trace, so it is last. See `abandon`."""
        refuse_overreach(request)
        session = await session_of(self._sessions, request)
        cwd = request.cwd or session.cwd
        expanded = await self._prompts.for_spawn(request, cwd, is_child=bool(parent))
        request, asked = expanded.request, request.type or expanded.agent
        type_name = inheritance.asked_type(asked, parent.spec if parent else None)
        cwd, project = await self._projects.for_spawn(cwd, type_name)
        root = project.root or cwd
        settings = self._settings.current(root)
        kind, note = project.types.resolve(type_name, settings.fallback_subagent)
        kind = expanded.fit(inheritance.as_child(kind, parent.spec) if parent else kind)
        kind = replace(kind, mcp_tools=()) if request.no_mcp else kind
        request, ignored = within_locks(request, kind.locked, kind.name)
        request = within_turns(request, settings.default_max_turns, ignored)
        notes = [*filter(None, [note]), *self._settings_notes(root), *ignored, *expanded.notes]
        request = with_defaults(request, kind, settings, notes, is_child=bool(parent))
        engine_name = engines.chosen(request, kind, settings, is_child=bool(parent))
        if engine_name:
            request = engines.isolated(engine_name, request, kind)
        choices = choose(request, kind)
        choices.thinking = choices.thinking or session.thinking

        credentials = self._credentials_for(request, parent, stored_env, settings)
        finder = self._credentials.finder(settings, credentials)
        usual_model = (
            partial(finder.find, parent.record.model)
            if parent
            else partial(finder.for_session, session.model, notes)
        )
        runner = model = None
        if name := request.runner or kind.runner:
            runner = capabilities.plan(name, settings, request, finder.credentials)
            notes += capabilities.fit_type(runner, kind, request, is_child=bool(parent))
            runner = capabilities.with_type_choices(runner, kind)
        else:
            model = await first_model(finder, request, choices, usual_model, notes)
        env = tool_env(request.env, self._daemon_tool_env, model)
        in_force = await self._projects.rules_at(project, cwd)
        rules = rules_for_prompt(in_force, kind, root, parent.spec if parent else None)
        passed = with_companions(settings.pass_env, credentials)
        record = new_record(request, kind.name, cwd, root)
        shared_tree = parent.spec.working_tree if parent else None
        isolated = wants_tree(request, choices)
        depth = parent.spec.depth + 1 if parent else 0
        subagents = kind.allowed_subagents if depth < settings.max_depth and not runner else ()
        offered = project.types.listing().types if subagents else []
        offered = [info for info in offered if inheritance.allows(subagents, info.name)]

        def read_files() -> tuple[PromptContext, list[TypeInfo]]:
            guard = self._guard_for(cwd, root, env, rules, passed)
            require_readable(guard, expanded.saved, kind)
            return self._contexts.load(kind, cwd, root, guard), [
                *readable_types(guard, offered, notes)
            ]

        context, offered = await asyncio.to_thread(read_files)
        access = first_access(request, kind, settings, context, env)

        def prompt_for(tree: TreePlan | None) -> tuple[str, tuple[int, ...]]:
            return assemble(
                kind,
                with_paths(context, partial(by_alias, tree.root, tree.origin)) if tree else context,
                parent_prompt=session.system_prompt,
                subagents=describe_types(offered) if subagents else "",
            )

        prompt, breaks = prompt_for(shared_tree)
        spec = AgentSpec(
            system_prompt=prompt,
            prompt_breaks=breaks or UNSET,
            tools=(*kind.tools, *inheritance.PARENT_TOOLS, *DELEGATING * bool(subagents)),
            locked=sorted(kind.locked),
            thinking=choices.thinking,
            max_turns=settings.default_max_turns
            if choices.max_turns is None
            else choices.max_turns,
            grace_turns=settings.grace_turns,
            caps=Caps(),
            asked_caps=budgets_of(kind, settings),
            default_check=follows_setting(kind, is_child=bool(parent)) or UNSET,
            fallback_models=None,
            provider_limit=None,
            env=env,
            access=inheritance.within(access, parent.spec.access) if parent else access,
            tree=None,
            worktree_setup=settings.worktree_setup,
            ancestor_tree=shared_tree,
            base_from=request.base_from,
            subagents=subagents,
            depth=depth,
            project=root,
            runner=runner,
            mcp_tools=kind.mcp_tools,
            scoped_rules=context.scoped_rules or UNSET,
        )
        spec, told = with_rules(spec, in_force, kind, parent.spec if parent else None)
        notes += told
        if engine_name:
            network = kind.network if request.network is None else request.network
            above = parent.spec if parent else None
            spec, told = await self._engines.plan(engine_name, spec, network, above)
            record.engine, notes = engine_name, notes + told
        record.background, record.notes = choices.background, (*notes, *context.notes)
        record.session_id, record.group = request.session_id, request.group
        record.after = tuple(request.after)
        if parent:
            record.parent_id, record.tool_call_id = parent.record.id, parent.call_id
            record.session_id = parent.record.session_id
        plan = await self._finisher.plan(record, spec, Progress(), request, finder, model, parent)
        if choices.inherit_context and (
            said := await inherited_context(self._sessions, session, parent)
        ):
            plan.messages.insert(0, UserMessage(said, "context", now()))
        if not isolated:
            return plan
        source = shared_tree.cwd if shared_tree else cwd
        tree, notes = await self._plan_tree(
            record, source, request.base, request.include_uncommitted, env
        )
        record.notes += () if request.base_from else tuple(notes)  # its base is yet to come
        prompt, breaks = prompt_for(tree)
        spec = replace(plan.spec, tree=tree, system_prompt=prompt, prompt_breaks=breaks or UNSET)
        return plan._replace(spec=spec)

    async def next_run(
        self,
        record: AgentRecord,
        spec: AgentSpec,
        last: Progress,
        request: RunOptions,
        parent: Parent | None = None,
    ) -> Plan:
        refuse_overreach(request)
        if request.merge and not spec.tree:
            raise RpcError(ErrorKind.invalidParams, "Only a worktree's work can be merged.")
        await self._projects.for_spawn(spec.tree.origin if spec.tree else record.cwd, record.type)
        project = await self._projects.at(record.project)
        settings = self._settings.current(project.root)
        expanded = await self._prompts.for_later_run(request, record.project)
        request, notes = within_locks(expanded.request, spec.locked, record.type)
        notes += expanded.notes
        request = within_turns(request, settings.default_max_turns, notes)
        stored_env = spec.stored_variables if request.env is None else None
        credentials = self._credentials_for(request, parent, stored_env, settings)
        finder = self._credentials.finder(settings, credentials)
        # An agent that had no network gets none unasked, even if its engine has one by now.
        was_offline = spec.engine and not spec.engine.settings.network
        network = False if request.network is None and was_offline else request.network
        access = later_access(request.network, spec.access, settings, spec.env)
        runner = model = None
        if spec.runner:
            capabilities.require(record, "resume")
            runner = capabilities.plan_again(spec.runner, settings, request, finder.credentials)
        else:
            model = await finder.find(request.model or record.model)
        env = tool_env(request.env, spec.env, model)
        spec = replace(
            spec,
            tree=replace(spec.tree, env=git_variables(env)) if spec.tree else None,
            runner=runner,
            thinking=request.thinking or spec.thinking,
            max_turns=spec.max_turns if request.max_turns is None else request.max_turns,
            env=env,
            access=inheritance.within(access, parent.spec.access) if parent else access,
            worktree_setup=settings.worktree_setup,
        )
        in_force = await self._projects.rules_at(project, record.cwd)
        kind = project.types.usable(record.type)
        spec, told = with_rules(spec, in_force, kind, parent.spec if parent else None)
        notes += told
        if spec.engine:
            above = parent.spec if parent else None
            spec, told = await self._engines.plan(spec.engine.name, spec, network, above)
            notes += told
        if saved := expanded.saved:
            where = (record.cwd, record.project, env, spec.access.rules or ())
            await asyncio.to_thread(lambda: require_readable(self._guard_for(*where, {}), saved))
        record = replace(
            record,
            status=Status.QUEUED,
            reason=None,
            result=None,
            output=UNSET,
            error=None,
            partial=False,
            notes=tuple(notes),
            started_at=None,
            completed_at=None,
            run=record.run + 1,
        )
        return await self._finisher.plan(
            record, spec, last.for_next_run(), request, finder, model, parent
        )

    async def fork(
        self,
        source: AgentRecord,
        spec: AgentSpec,
        work: Worktree | None,
        kept: Progress,
        request: Fork,
    ) -> Plan:
        """`work` is the source's worktree, or that of the ancestor in whose tree it worked."""
        capabilities.require(source, "fork")
        record = new_record(request, source.type, source.cwd, source.project)
        record.run, record.model, record.forked_from = 0, source.model, source.id
        record.check, record.engine = source.check, source.engine
        old, own_tree = spec.working_tree, spec.tree
        told = {at: text for at, text in (spec.situations or {}).items() if at < kept.message_count}
        spec = replace(spec, depth=0, base_from=None, tree=old, ancestor_tree=None, situations=told)
        spec = replace(spec, merge=UNSET)
        plan = await self.next_run(record, spec, kept, request)
        if not old:
            return plan
        base, as_of = (
            f"refs/heads/{work.branch}" if work and work.branch else old.base,
            "last saved",
        )
        past = own_tree and await self._checkpoints.state_at(
            old.root, source.id, kept.message_count
        )
        # The branch is better where it has the same files, since it also has the commits.
        if past and not (past.is_latest and source.status.ended):
            base, as_of = past.commit, "it was at this point"
        else:
            past = None
        tree, notes = await self._plan_tree(
            plan.record, source.cwd, base, False, plan.spec.env, old.agent_id
        )
        plan.record.notes += tuple(notes)
        moved = f"You now work in a copy of your earlier folder as {as_of}."
        plan.messages.insert(0, UserMessage(moved, "context", now()))
        plan = plan._replace(spec=replace(plan.spec, tree=tree))
        try:
            if past:
                await self._checkpoints.hand_on(old.root, past, tree.root, record.id)
        except BaseException:
            await self.abandon(plan)
            raise
        return plan

    async def abandon(self, plan: Plan) -> None:
        """For a plan that will not be run."""
        if (tree := plan.spec.tree) and plan.record.run == 1:
            await self._worktrees.abandon(tree)
            await self._checkpoints.remove(tree.root, {}, plan.record.id)

    def tree_size(self, root: AgentRecord) -> int:
        return self._settings.current(root.project).max_tree_size

    def _guard_for(
        self,
        cwd: str,
        root: str,
        env: Mapping[str, str],
        rules: Sequence[Rule],
        passed: Mapping[str, str],
    ) -> InstructionGuard:
        """Blocks."""
        places, secrets = self._contexts.places, ProjectSecrets((root, cwd), passed)
        return InstructionGuard(
            places, self._daemon_tool_env, root=root, cwd=cwd, env=env, rules=rules, secrets=secrets
        )

    def _credentials_for(
        self,
        request: RunOptions,
        parent: Parent | None,
        stored_env: Mapping[str, str] | None,
        settings: Settings,
    ) -> Credentials:
        if parent:
            return parent.credentials
        if stored_env is not None:
            return self._credentials.restored(stored_env, passed=settings.pass_env)
        return self._credentials.of_caller(request.env)

    def _settings_notes(self, root: str) -> list[str]:
        notes = [f"Settings: {fault}" for fault in self._settings.diagnostics(root)]
        if refused := self._settings.refused(root):
            notes.append(f"Until `subagent trust`, the project may not {'; '.join(refused)[:500]}.")
        return notes

    async def _plan_tree(
        self,
        record: AgentRecord,
        cwd: str,
        base: str | None,
        uncommitted: bool,
        env: dict[str, str],
        follows: str | None = None,
    ) -> tuple[TreePlan, list[str]]:
        label = record.name or record.id
        with engines.explaining_need_for_tree(record.engine):
            tree, notes = await self._worktrees.plan(
                record.id,
                cwd,
                label=label,
                base=base,
                include_uncommitted=uncommitted,
                env=env,
                follows=follows,
            )
        if record.engine:
            try:
                await engines.require_supported(record.engine, tree)
            except BaseException:
                await self._worktrees.abandon(tree)
                raise
        record.worktree = Worktree(None, None, tree.base)
        return tree, notes

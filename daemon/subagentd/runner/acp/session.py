"""Starts an agent, and opens its session with the model and the thinking that were chosen."""

import asyncio
from collections.abc import Mapping
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from subagent_protocol import __version__
from subagent_protocol.errors import quote
from subagent_protocol.places import expand_home
from subagentd.run.context import RunContext
from subagentd.run.progress import RunnerSession
from subagentd.run.spec import RunnerPlan
from subagentd.run.state import RunState
from subagentd.runner.acp import capabilities, logins, project_settings, schema
from subagentd.runner.acp.connection import AcpConnection, NeedsLogin, Refused, RunnerFault, parse
from subagentd.runner.acp.presets import preset_of
from subagentd.workspace.hosted_process import Program

_CATEGORIES = {"model": "model", "thinking": "thought_level"}
_MOST_LISTED = 30


def own_secrets(plan: RunnerPlan, context: RunContext) -> dict[str, str]:
    """Not those of `passEnv`: nothing could keep them from its model."""
    credentials = context.models.credentials
    return {name: credentials[name] for name in plan.settings.secrets if name in credentials}


async def program_for(plan: RunnerPlan, context: RunContext) -> Program:
    settings, preset = plan.settings, preset_of(plan.settings)

    def expand(word: str) -> str:
        return expand_home(word, context.workspace.env)

    env = {name: expand(value) for name, value in settings.env.items()}
    secrets = own_secrets(plan, context)
    if plan.prefers_login:
        secrets = await asyncio.to_thread(
            logins.without_needless_key, secrets, {**context.workspace.env, **env, **secrets}
        )
    env |= await project_settings.leave_out(plan, context, env)
    return Program(
        expand(settings.command),
        [*map(expand, settings.args)],
        env | secrets,
        tuple(map(expand, settings.state)),
        bool(settings.network),
        # A session that began without a copy may lie in the largest of the files.
        "whole copy" if context.state.progress.runner_session.messages_sent else "copy",
        preset.own_sandbox if preset else None,
        f"Install it with `npm install -g {preset.package}`." if preset else "",
    )


async def open_session(
    connection: AcpConnection, plan: RunnerPlan, context: RunContext, env: Mapping[str, str]
) -> None:
    # It is offered neither files nor terminals: it does its own work, inside its sandbox.
    hello = {
        "protocolVersion": schema.VERSION,
        "clientCapabilities": {},
        "clientInfo": {"name": "subagentd", "version": __version__},
    }
    state, seconds = context.state, plan.settings.start_seconds
    place: dict[str, Any] = {"cwd": context.workspace.cwd, "mcpServers": []}
    place |= project_settings.session_options(plan.settings)

    async def logged_in(method: str, params: dict[str, Any]) -> Raw:
        try:
            return await connection.call(method, params)
        except NeedsLogin:
            whole = {**context.workspace.env, **env}
            if not (login := await asyncio.to_thread(logins.authentication, plan.settings, whole)):
                raise
        await connection.call("authenticate", login)
        return await connection.call(method, params)

    try:
        async with asyncio.timeout(seconds):
            agent = parse(await connection.call("initialize", hello), schema.Initialized)
            reopen = _way_to_reopen(agent)
            takes = agent.agent_capabilities and agent.agent_capabilities.prompt_capabilities
            connection.takes_images = bool(takes and takes.image)
            if not (session := state.progress.runner_session).messages_sent:
                reply = await logged_in("session/new", place)
                session = RunnerSession(parse(reply, schema.Opened).session_id, bool(reopen))
            elif reopen:
                reply = await logged_in(reopen, place | {"sessionId": session.id})
            else:
                raise RunnerFault("can no longer load an earlier session.")
            offer = schema.offer_in(reply)
            can_steer = schema.dig(agent.meta, "steering", "supported") is True
            has_models = bool(offer.choices("model"))
            capabilities.remember(
                state, replace(session, can_steer=can_steer, has_models=has_models)
            )
            await project_settings.restore_mode(connection, plan, context, env)
            await _choose(connection, plan, state, offer)
    except TimeoutError:
        raise RunnerFault(f"opened no session within its startSeconds of {seconds:g}.") from None


def _way_to_reopen(agent: schema.Initialized) -> str | None:
    if agent.protocol_version != schema.VERSION:
        raise RunnerFault(f"speaks version {agent.protocol_version} of ACP, not {schema.VERSION}.")
    can = agent.agent_capabilities or schema.Capabilities()
    if can.session_capabilities and can.session_capabilities.resume is not None:
        return "session/resume"  # which spares the replay
    return "session/load" if can.load_session else None


async def _choose(
    connection: AcpConnection, plan: RunnerPlan, state: RunState, offer: schema.Offer
) -> None:
    """The model comes first, since the levels of thinking depend on it."""
    session = {"sessionId": state.progress.runner_session.id}
    asked, wished = plan.asked or {}, plan.wished or {}
    for what, category in _CATEGORIES.items():
        if not (value := asked.get(what) or wished.get(what)):
            continue
        offered = offer.choices(category)
        if what not in asked and value not in offered:
            state.note(f"The runner {plan.name} does not offer the type's {what}.")
            continue
        if not offered:
            raise RunnerFault(f"offers no choice of {what}.")
        try:  # even one that is not listed, since agents take a model's full name too
            if option := offer.option(category):
                choice = session | {"configId": option.id, "value": value}
                changed = schema.offer_in(
                    await connection.call("session/set_config_option", choice)
                )
                offer.config_options = changed.config_options or offer.config_options
            else:
                await connection.call("session/set_model", session | {"modelId": value})
        except Refused:
            if value in offered:
                raise
            listed = ", ".join(name[:100] for name in offered[:_MOST_LISTED])
            raise RunnerFault(f"has no {what} {quote(value)}. It offers {listed}.") from None

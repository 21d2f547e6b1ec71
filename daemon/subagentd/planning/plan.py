"""The last step of a plan, which is the same for a spawn, a resume and a fork."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.messages import UserMessage
from subagent_protocol.params import CallersServer, RunOptions
from subagent_protocol.records import AgentRecord
from subagentd.config.settings.manager import SettingsManager
from subagentd.planning import inheritance
from subagentd.planning.caps import asked_caps, caps_for
from subagentd.planning.credentials import CredentialSources, accounts_of, routes_without_logins
from subagentd.planning.inheritance import Parent
from subagentd.planning.models import ModelFinder, NoModel
from subagentd.planning.options import (
    merge_choice,
)
from subagentd.planning.passed_variables import with_passed_variables
from subagentd.planning.run_defaults import task_check_for, with_check
from subagentd.planning.task import task_message
from subagentd.planning.timeouts import with_timeouts
from subagentd.providers.base import Model
from subagentd.providers.model_details import price_notes
from subagentd.run.context import ModelSource
from subagentd.run.progress import Progress
from subagentd.run.spec import AgentSpec
from subagentd.runner.acp import capabilities


class Plan(NamedTuple):
    record: AgentRecord
    spec: AgentSpec
    progress: Progress
    models: ModelSource
    messages: list[UserMessage]
    callers_servers: Sequence[CallersServer] = ()


class PlanFinisher:
    def __init__(self, settings: SettingsManager, credentials: CredentialSources) -> None:
        self._settings = settings
        self._credentials = credentials

    async def plan(
        self,
        record: AgentRecord,
        spec: AgentSpec,
        progress: Progress,
        request: RunOptions,
        finder: ModelFinder,
        model: Model | None,
        parent: Parent | None,
    ) -> Plan:
        """What is decided anew for every run. An option that is left out stays as it was."""
        settings = self._settings.current(record.project)
        for name in request.fallback_models or ():
            await finder.find(name)  # an unknown one is an error now, not when it is needed
        asked = asked_caps(request, settings, spec.asked_caps)
        tokens_are_set = self._settings.is_set("maxTokens", record.project)
        asker = parent.spec if parent else request
        spec = replace(
            spec,
            caps=caps_for(asked, settings, tokens_are_set=tokens_are_set),
            asked_caps=asked,
            compact_at=settings.compact_at
            if self._settings.is_set("compactAt", record.project)
            else UNSET,
            merge=merge_choice(request, spec.merge),
            unattended=asker.unattended or UNSET,
            stop_on_disconnect=asker.stop_on_disconnect or UNSET,
            has_callers_servers=(
                parent.spec.has_callers_servers if parent else bool(request.mcp_servers)
            )
            or UNSET,
            proxies=routes_without_logins(finder.credentials) or UNSET,
            fallback_models=spec.fallback_models
            if request.fallback_models is None
            else request.fallback_models,
            provider_limit=model.max_concurrent if model else None,
            check_attempts=request.check_attempts or spec.check_attempts,
            output_schema=spec.output_schema
            if request.output_schema is None
            else request.output_schema,
        )
        above = parent.spec if parent else None
        spec = with_timeouts(spec, request, above, self._settings, record.project)
        spec, notes = with_passed_variables(spec, settings, finder.credentials, model, above)
        record.notes += tuple(notes)
        models: ModelSource
        if model:
            record.model, record.context_window = model.name, model.context_window
            record.key_variable = self._credentials.unsaved_key_variable(
                model, finder.credentials, spec.stored_variables
            )
            lacked = self._credentials.lacked_by_daemon(
                model.account_variables, finder.credentials, spec.stored_variables
            )
            accounts = accounts_of(model, finder.credentials)
            spec = replace(spec, account_variables=lacked or UNSET, accounts=accounts or UNSET)
            record.notes += price_notes(model)
            models = finder.chain(model, spec)
        else:
            assert spec.runner
            record.model = f"acp/{spec.runner.name}"
            record.runner = capabilities.declared(spec.runner.name, progress.runner_session)
            record.notes += capabilities.unapplied(settings, spec.max_turns)
            models = NoModel(spec, finder.credentials)
            spec = replace(spec, max_turns=0)
        record.foreground, record.max_turns = request.foreground, spec.max_turns
        record.auto_merge = bool(spec.merge)
        spec, record.check = with_check(spec, record, request, settings)
        record.task_check = task_check_for(spec, record, request)
        progress = replace(progress, approve_all=request.approve_all)
        if parent:
            progress = inheritance.with_consent_of(parent.progress, progress)
        messages = [await task_message(request, model)]
        return Plan(record, spec, progress, models, messages, request.mcp_servers)

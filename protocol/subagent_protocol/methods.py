"""The method table. The daemon's validation, the client's types and OpenRPC all come from it."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from subagent_protocol import (
    approvals,
    comments,
    groups,
    inbox,
    mcp_logins,
    merges,
    models,
    params,
    results,
    schedules,
    sessions,
    trust,
    undo,
    usage,
    workflows,
    worktrees,
)
from subagent_protocol.agent_types import TypeDetail, TypeList
from subagent_protocol.doctor import Examine, Report
from subagent_protocol.events import QueueState
from subagent_protocol.execution import Exec, Exited
from subagent_protocol.records import AgentRecord
from subagent_protocol.reports import AgentReport, GetReport
from subagent_protocol.rules import RuleList
from subagent_protocol.saved_prompts import PromptList
from subagent_protocol.settings import Settings
from subagent_protocol.wire import Params

P = TypeVar("P", bound=Params)
R = TypeVar("R")


@dataclass(frozen=True)
class Method(Generic[P, R]):
    name: str
    params: type[P]
    result: type[R]
    summary: str


INITIALIZE = Method(
    "initialize", params.Initialize, results.Hello, "Learn versions and limits. Optional."
)
DISCOVER = Method("rpc.discover", Params, dict[str, Any], "Get the OpenRPC document.")
DAEMON_STATUS = Method("daemon.status", Params, results.DaemonStatus, "Describe the daemon.")
DAEMON_SHUTDOWN = Method(
    "daemon.shutdown",
    params.Shutdown,
    results.Done,
    "Stop the daemon. It closes the connection last.",
)
DOCTOR = Method("daemon.doctor", Examine, Report, "Check the set-up, and say what to mend.")
GC = Method("daemon.gc", params.Collect, results.Collected, "Remove old agents and events.")
SESSION_START = Method(
    "session.start", sessions.StartSession, sessions.SessionStarted, "Hold a parent's context."
)
SESSION_UPDATE = Method(
    "session.update", sessions.UpdateSession, results.Done, "Replace the parent's context."
)
SESSION_APPEND = Method(
    "session.append", sessions.AppendToSession, results.Done, "Add to the parent's conversation."
)
SESSION_SWITCH = Method(
    "session.switch",
    sessions.SessionRef,
    results.Done,
    "Clear its conversation, and hide its ended agents from its list.",
)
SESSION_SHUTDOWN = Method(
    "session.shutdown", sessions.ShutDownSession, sessions.SessionEnded, "End it, and its agents."
)
SPAWN = Method("agents.spawn", params.Spawn, AgentRecord, "Create an agent; returns at once.")
GET = Method("agents.get", params.AgentRef, AgentRecord, "Get one agent's record.")
REPORT = Method("agents.report", GetReport, AgentReport, "Describe an agent for a model.")
LIST = Method("agents.list", params.ListAgents, results.AgentPage, "List agents, newest first.")
WAIT = Method("agents.wait", params.Wait, AgentRecord, "Wait until the run ends or time is up.")
STEER = Method(
    "agents.steer", params.Steer, AgentRecord, "Send a message to a queued or running agent."
)
ABORT = Method("agents.abort", params.Abort, AgentRecord, "Stop an agent, and wait for its end.")
RESUME = Method("agents.resume", params.Resume, AgentRecord, "Give an ended agent another run.")
TRANSCRIPT = Method(
    "agents.transcript", params.Transcript, results.TranscriptPage, "Read an agent's messages."
)
FORK = Method("agents.fork", params.Fork, AgentRecord, "Start an agent from another's history.")
ANSWER = Method("agents.answer", params.Answer, AgentRecord, "Answer an agent's question.")
COMPACT = Method("agents.compact", params.AgentRef, AgentRecord, "Compact before the next request.")
DIFF = Method("agents.diff", params.AgentRef, worktrees.Diff, "Get an agent's changes.")
MASKED_DIFF = Method(
    "agents.maskedDiff", worktrees.MaskedDiff, worktrees.Diff, "Get its changes, for a model."
)
CHANGES = Method(
    "agents.changes", params.AgentRef, worktrees.ChangedFiles, "Get both sides of each change."
)
UNDO = Method("agents.undo", undo.Undo, undo.Undone, "Take back an agent's changes to files.")
MERGE = Method("agents.merge", merges.Merge, merges.Merged, "Check and merge an agent's branch.")
MERGE_ALL = Method(
    "merges.add", merges.MergeAll, merges.MergeReport, "Queue many agents, and wait for all."
)
MERGE_WAIT = Method(
    "merges.wait", params.Wait, AgentRecord, "Wait until an agent has left the merge queue."
)
MERGE_CANCEL = Method("merges.cancel", params.AgentRef, AgentRecord, "Take an agent out of it.")
EXEC = Method("agents.exec", Exec, Exited, "Run a command of yours in its workspace.")
OPEN = Method("agents.open", params.AgentRef, worktrees.Opened, "Get a folder with its work.")
REMOVE = Method(
    "agents.remove", worktrees.Remove, worktrees.Removed, "Delete an ended agent and its branch."
)
COMMENT_ADD = Method("comments.add", comments.AddComment, comments.Comment, "Add a review comment.")
COMMENT_LIST = Method(
    "comments.list", params.AgentRef, comments.CommentList, "List those not yet sent."
)
COMMENT_REMOVE = Method(
    "comments.remove", comments.RemoveComments, comments.CommentList, "Drop some; get the rest."
)
COMMENT_SEND = Method(
    "comments.send", comments.SendComments, comments.CommentsSent, "Resume or steer with them all."
)
GROUP_SET = Method("groups.set", groups.SetGroup, groups.GroupState, "Set its limit and budget.")
GROUP_LIST = Method("groups.list", params.InProject, groups.GroupList, "List the groups.")
GROUP_WAIT = Method(
    "groups.wait", groups.WaitForGroup, groups.GroupState, "Wait for all of its runs, or any."
)
GROUP_ABORT = Method("groups.abort", groups.GroupRef, groups.GroupState, "Stop all its agents.")
GROUP_COMPARE = Method(
    "groups.compare", groups.CompareGroup, groups.Comparison, "Get its agents, best first."
)
GROUP_REMOVE = Method(
    "groups.remove", groups.RemoveGroup, groups.GroupRemoved, "Delete its ended agents."
)
SCHEDULE_ADD = Method("schedules.add", schedules.AddSchedule, schedules.Schedule, "Add a schedule.")
SCHEDULE_LIST = Method("schedules.list", params.InProject, schedules.ScheduleList, "List them.")
SCHEDULE_PAUSE = Method("schedules.pause", schedules.ScheduleRef, schedules.Schedule, "Pause one.")
SCHEDULE_RESUME = Method(
    "schedules.resume", schedules.ScheduleRef, schedules.Schedule, "Resume one."
)
SCHEDULE_REMOVE = Method(
    "schedules.remove", schedules.ScheduleRef, schedules.Schedule, "Remove one."
)
WORKFLOW_RUN = Method(
    "workflows.run",
    workflows.RunWorkflow,
    workflows.WorkflowRun,
    "Start a run; `groups.wait` waits for it.",
)
WORKFLOW_LIST = Method(
    "workflows.list", workflows.ListWorkflows, workflows.WorkflowList, "List the workflows."
)
WORKFLOW_CHECK = Method(
    "workflows.check",
    workflows.CheckWorkflows,
    workflows.WorkflowList,
    "Check them as a run would.",
)
WORKFLOW_RUNS = Method(
    "workflows.runs",
    workflows.ListWorkflowRuns,
    workflows.WorkflowRunList,
    "List runs, newest first.",
)
WORKFLOW_GET = Method(
    "workflows.get", workflows.WorkflowRunRef, workflows.WorkflowRun, "Get one run."
)
WORKFLOW_STOP = Method(
    "workflows.stop",
    workflows.StopWorkflow,
    workflows.WorkflowRun,
    "Stop a run, and wait for its end.",
)
WORKFLOW_RETRY = Method(
    "workflows.retry",
    workflows.RetryWorkflow,
    workflows.WorkflowRun,
    "Go on from the steps that failed.",
)
INBOX_LIST = Method("inbox.list", inbox.ListInbox, inbox.Inbox, "List all that needs a person.")
INBOX_DISMISS = Method("inbox.dismiss", inbox.Dismiss, inbox.Dismissed, "Take items out of it.")
APPROVALS_LIST = Method(
    "approvals.list", approvals.ListApprovals, approvals.ApprovalList, "List open approvals."
)
APPROVALS_RESPOND = Method(
    "approvals.respond", approvals.Respond, approvals.Approval, "Approve or deny one."
)
TRUST_GET = Method("trust.get", trust.GetTrust, trust.Trust, "See what a project asks for.")
TRUST_SET = Method("trust.set", trust.SetTrust, trust.Trust, "Allow what a project asks for.")
TRUST_REVOKE = Method(
    "trust.revoke", trust.RevokeGrants, trust.Trust, "Take back what was approved for a project."
)
QUEUE_PAUSE = Method("queue.pause", Params, QueueState, "Start no more background agents.")
QUEUE_RESUME = Method("queue.resume", Params, QueueState, "Start background agents again.")
MODELS_LIST = Method("models.list", models.ListModels, models.ModelList, "List the models.")
USAGE = Method("usage.get", usage.GetUsage, usage.UsageReport, "Sum what was spent.")
TYPES_LIST = Method("types.list", params.InProject, TypeList, "List the agent types.")
TYPES_GET = Method("types.get", params.TypeRef, TypeDetail, "Get all of one agent type.")
RULES_LIST = Method("rules.list", params.InProject, RuleList, "List the rules and hooks.")
PROMPTS_LIST = Method("prompts.list", params.InProject, PromptList, "List the saved prompts.")
SETTINGS_GET = Method("settings.get", params.InProject, Settings, "Get the settings in force.")
SETTINGS_SET = Method(
    "settings.set", params.SetSetting, results.SettingApplied, "Apply and save one setting."
)
SUBSCRIBE = Method(
    "events.subscribe", params.Subscribe, results.Subscribed, "Receive `event` notifications."
)
UNSUBSCRIBE = Method("events.unsubscribe", params.Unsubscribe, results.Done, "End a subscription.")
AUTH_SET = Method("auth.set", params.SetKey, results.SavedKeys, "Save a provider's key.")
AUTH_REMOVE = Method("auth.remove", params.Provider, results.SavedKeys, "Forget a saved key.")
AUTH_OFFER = Method("auth.offer", params.OfferKeys, results.Done, "Hand keys over again.")
AUTH_LIST = Method("auth.list", Params, results.SavedKeys, "Name the providers with a saved key.")
MCP_LOGIN_INFO = Method(
    "mcp.loginInfo",
    mcp_logins.McpServerRef,
    mcp_logins.McpLogin,
    "Learn how to log in to a server.",
)
MCP_LOGIN_CHANGED = Method(
    "mcp.loginChanged", mcp_logins.McpServerRef, results.Done, "Have a server's tools listed anew."
)

METHODS: dict[str, Method[Any, Any]] = {
    method.name: method for method in list(globals().values()) if isinstance(method, Method)
}

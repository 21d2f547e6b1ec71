import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { AgentRecord, DaemonEvent } from "@subagentd/client";

function payload(event: DaemonEvent, agent: AgentRecord): object | undefined {
  switch (event.event) {
    case "subagents:created":
      return { isBackground: agent.background ?? true };
    case "subagents:started":
    case "subagents:resumed":
      return {};
    case "subagents:steered":
    case "subagents:compacted":
      return event.data;
    case "subagents:completed":
    case "subagents:failed": {
      const { status, result, error, notes, toolUses, usage, startedAt, completedAt } = event.data;
      const { input = 0, output = 0 } = usage;
      const tokens = { input, output, total: input + output };
      const durationMs = startedAt && completedAt ? completedAt - startedAt : 0;
      return { status, result, error, notes: notes ?? [], toolUses, durationMs, tokens, usage };
    }
    default:
      return undefined;
  }
}

/** For other extensions, under the names and in the shapes that they know from pi-subagents. */
export function emitLifecycle(pi: ExtensionAPI, event: DaemonEvent, agent?: AgentRecord): void {
  if (!agent || agent.parentId) return;
  const { id, type, description } = agent;
  const data = payload(event, agent);
  if (data) pi.events.emit(event.event, { id, type, description, ...data });
}

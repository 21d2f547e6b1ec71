import type { AgentRecord, Event, Protocol } from "./protocol.generated";

export type Method = keyof Protocol["methods"];
export type ParamsOf<M extends Method> = Protocol["methods"][M]["params"];
export type ResultOf<M extends Method> = Protocol["methods"][M]["result"];

type Events = Protocol["events"];
/** Testing `event` narrows `data`. A newer daemon may send names that are not here. */
export type DaemonEvent = {
  [Name in keyof Events]: Omit<Event, "event" | "data"> & { event: Name; data: Events[Name] };
}[keyof Events];

export function hasEnded({ status }: AgentRecord): boolean {
  return status !== "queued" && status !== "running" && status !== "waiting";
}

/** The agent's whole record, from the events that carry one. */
export function recordOf(event: DaemonEvent): AgentRecord | undefined {
  switch (event.event) {
    case "subagents:created":
    case "subagents:started":
    case "subagents:resumed":
    case "subagents:updated":
    case "subagents:completed":
    case "subagents:failed":
      return event.data;
    default:
      return undefined;
  }
}

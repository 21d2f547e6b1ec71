import { EventEmitter, once } from "node:events";
import { hasEnded, recordOf } from "@subagentd/client";
import type { AgentRecord, Approval, Daemon, DaemonEvent, Subscription } from "@subagentd/client";

/** One session's agents and their open approvals, kept up to date by events. */
export class Agents extends EventEmitter<{ change: []; event: [DaemonEvent] }> {
  /** Oldest first, with the agents that they started. */
  records = new Map<string, AgentRecord>();
  approvals = new Map<string, Approval>();
  /** The tool that each has called last. */
  readonly activity = new Map<string, string>();
  loaded = Promise.resolve();
  private subscription?: Subscription;
  /** By id, so that an event wakes only those who wait for its agent. */
  private readonly news = new EventEmitter().setMaxListeners(0);

  constructor(
    private readonly daemon: Daemon,
    private readonly warn: (error: unknown) => void,
  ) {
    super();
    this.setMaxListeners(0);
  }

  /** Those that Pi's model started. */
  get own(): AgentRecord[] {
    return [...this.records.values()].filter((record) => !record.parentId);
  }

  follow(sessionId: string): void {
    this.subscription?.close();
    this.loaded = new Promise((done) => {
      this.subscription = this.daemon.subscribe(
        { sessionId },
        {
          load: () => this.load(sessionId).finally(done),
          event: (event) => this.apply(event),
          error: this.warn,
        },
      );
    });
  }

  /** By id or name. The model cannot reach an agent that someone else started. */
  find(reference: string): AgentRecord {
    const found = this.own.findLast(({ id, name }) => id === reference || name === reference);
    if (found) return found;
    if (!this.daemon.connected) {
      throw new Error("The daemon is not running. The user can run `subagent daemon start`.");
    }
    const known = this.own.slice(-20).map(({ id }) => id);
    throw new Error(
      `This session has no agent ${JSON.stringify(reference)}. It has: ${known.join(", ") || "none"}.`,
    );
  }

  /** For a reply, which the run's events may have overtaken. */
  add(record: AgentRecord): void {
    if (record.run <= (this.records.get(record.id)?.run ?? 0)) return;
    this.records.set(record.id, record);
    this.news.emit(record.id);
    this.emit("change");
  }

  /** Returns early if the signal fires. It outlasts a restart of the daemon. */
  async wait(id: string, signal?: AbortSignal): Promise<void> {
    while (!hasEnded(this.find(id)) && !signal?.aborted) {
      await once(this.news, id, { signal }).catch(() => undefined);
    }
  }

  close(): void {
    this.subscription?.close();
    this.removeAllListeners();
    this.news.removeAllListeners();
  }

  private async load(sessionId: string): Promise<number> {
    const { agents, seq } = await this.daemon.listAgents({ sessionId });
    const { approvals } = await this.daemon.call("approvals.list", {});
    const before = this.records;
    this.records = new Map(agents.reverse().map((record) => [record.id, record]));
    const ours = approvals.filter(({ agentId }) => this.records.has(agentId));
    this.approvals = new Map(ours.map((asked) => [asked.approvalId, asked]));
    for (const id of before.keys()) this.news.emit(id);
    this.emit("change");
    return seq;
  }

  private apply(event: DaemonEvent): void {
    if (!event.id) return;
    const known = this.records.get(event.id);
    const record = recordOf(event);
    if (record && record.run >= (known?.run ?? 0)) this.records.set(record.id, record);
    switch (event.event) {
      case "subagents:turn_end":
        if (known) Object.assign(known, event.data);
        this.activity.delete(event.id);
        break;
      case "subagents:tool_start":
        this.activity.set(event.id, event.data.tool);
        break;
      case "subagents:question_asked":
      case "subagents:question_answered":
        if (known) known.question = event.event === "subagents:question_asked" ? event.data : null;
        break;
      case "subagents:approval_requested":
        this.approvals.set(event.data.approvalId, event.data);
        break;
      case "subagents:approval_answered":
        this.approvals.delete(event.data.approvalId);
        break;
      case "subagents:removed":
        this.records.delete(event.id);
    }
    this.news.emit(event.id);
    this.emit("event", event);
    this.emit("change");
  }
}

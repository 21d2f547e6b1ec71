import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { hasEnded, isKind, printable, type AgentRecord, type Daemon } from "@subagentd/client";
import type { Agents } from "./agents";
import { runKey } from "./own-runs";

export const NOTICE = "subagent-notification";
const FETCHED = "subagentd:fetched";
const HOLD_MS = 200;
/** While others are at work, their ends may join this message. */
const HOLD_FOR_OTHERS_MS = 3000;
const NOTICE_CHARS = 50_000;
/** Enough for an agent's id and status. */
const LEAST_CHARS = 160;
const HOW_TO_READ = " Some results are cut short: get_subagent_result gives one whole.";

/** In the `details` of whatever showed the model the results of these runs. */
export interface Receipt {
  subagentRuns: string[];
}

/**
 * Gets each run's result to the model once. The message that holds a result is also the record of
 * its delivery, so no crash can leave one without the other.
 */
export class Delivery {
  private readonly delivered: Set<string>;
  private readonly fetched: string[] = [];
  private timer?: NodeJS.Timeout;
  private dueAt = Infinity;
  private closed = false;

  constructor(
    private readonly pi: ExtensionAPI,
    private readonly ctx: ExtensionContext,
    private readonly daemon: Daemon,
    private readonly agents: Agents,
    private readonly warn: (error: unknown) => void,
  ) {
    this.delivered = this.receipts();
  }

  /** For a tool's result, which takes the place of the notice. */
  receipt(record: AgentRecord): Receipt {
    if (!hasEnded(record)) return { subagentRuns: [] };
    this.delivered.add(runKey(record));
    this.fetched.push(runKey(record));
    return { subagentRuns: [runKey(record)] };
  }

  /** A call that another tool made, as a script does, leaves no result of its own in the session. */
  saveFetched(): void {
    if (!this.fetched.length) return;
    const saved = this.receipts();
    const subagentRuns = this.fetched.splice(0).filter((key) => !saved.has(key));
    if (subagentRuns.length) this.pi.appendEntry<Receipt>(FETCHED, { subagentRuns });
  }

  schedule(): void {
    if (this.closed || !this.ctx.hasUI || !this.due().length) return;
    const hold = this.agents.own.every(hasEnded) ? HOLD_MS : HOLD_FOR_OTHERS_MS;
    if (Date.now() + hold >= this.dueAt) return;
    this.dueAt = Date.now() + hold;
    clearTimeout(this.timer);
    this.timer = setTimeout(() => void this.wake().catch(this.warn), hold);
  }

  /** One message with all the results that are due, if it can still be sent once they are read. */
  async take(canSend: () => boolean) {
    const due = this.due();
    const maxChars = Math.max(Math.floor(NOTICE_CHARS / due.length), LEAST_CHARS);
    const read = await Promise.all(
      due.map(({ id }) => this.daemon.call("agents.report", { id, maxChars })),
    );
    const reports = read.filter(({ agent }) => this.isDue(agent));
    if (!reports.length || !canSend()) return undefined;
    const details: Receipt = { subagentRuns: reports.map(({ agent }) => runKey(agent)) };
    for (const key of details.subagentRuns) this.delivered.add(key);
    const count = reports.length === 1 ? "A subagent has" : `${reports.length} subagents have`;
    const advice = reports.some(({ text }) => text.length > maxChars) ? HOW_TO_READ : "";
    const heading = `${count} ended. This is a report, not a message from the user.${advice}`;
    // Pi also draws it in places that our renderer does not reach, such as /tree.
    const content = printable([heading, ...reports.map(({ text }) => text)].join("\n\n"));
    return { customType: NOTICE, content, display: true, details };
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  /** Never while Pi is busy: a queued message cannot be taken back if the model fetches a result. */
  private async wake(): Promise<void> {
    this.dueAt = Infinity;
    const canSend = () => !this.closed && this.ctx.isIdle();
    try {
      const message = this.daemon.connected && canSend() && (await this.take(canSend));
      if (message) this.pi.sendMessage(message, { triggerTurn: true, deliverAs: "followUp" });
    } catch (error) {
      if (!isKind(error, "lost", "shuttingDown", "notFound")) throw error;
    }
    // No event marks the end of every kind of work that keeps Pi busy.
    this.schedule();
  }

  private due(): AgentRecord[] {
    return this.agents.own.filter((record) => this.isDue(record));
  }

  private isDue(record: AgentRecord): boolean {
    return hasEnded(record) && !this.delivered.has(runKey(record));
  }

  private receipts(): Set<string> {
    const details = this.ctx.sessionManager.getEntries().map((entry): unknown => {
      if (entry.type === "message") return "details" in entry.message && entry.message.details;
      return entry.type === "custom_message" ? entry.details : "data" in entry && entry.data;
    });
    return new Set(details.flatMap((each) => (each as Receipt | undefined)?.subagentRuns ?? []));
  }
}

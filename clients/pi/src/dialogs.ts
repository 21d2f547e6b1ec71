import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { approvalChoices, approvalWish, oneLine } from "@subagentd/client";
import type { AgentRecord, Approval, Daemon } from "@subagentd/client";
import type { Agents } from "./agents";
import { dialogText } from "./dialog-text";
import { title } from "./render";

const LATER = "Decide later, in /agents";
const DENY = "Deny";
const DRAFT_POLL_MS = 200;

type Dialog = (signal: AbortSignal) => Promise<void>;

/** Puts each approval and question to the person, one at a time. */
export class Dialogs {
  private readonly shown = new Map<string, AbortController>();
  private readonly postponed = new Set<string>();
  private readonly closing = new AbortController();
  private queue = Promise.resolve();

  constructor(
    private readonly ctx: ExtensionContext,
    private readonly daemon: Daemon,
    private readonly agents: Agents,
    private readonly warn: (error: unknown) => void,
  ) {}

  /** Asks what is new, and closes a dialog that was answered elsewhere. */
  update(): void {
    if (!this.ctx.hasUI) return;
    const open = new Map<string, Dialog>();
    for (const [key, asked] of this.agents.approvals) {
      open.set(key, (signal) => this.approve(asked, signal));
    }
    for (const agent of this.agents.own) {
      const { id, question } = agent;
      if (question) {
        open.set(`${id}:${question.deadline}`, (signal) =>
          this.answer(agent, question.text, signal),
        );
      }
    }
    for (const [key, controller] of this.shown) if (!open.has(key)) controller.abort();
    for (const [key, dialog] of open) {
      if (this.shown.has(key) || this.postponed.has(key)) continue;
      const controller = new AbortController();
      this.shown.set(key, controller);
      const whenNotTyping: Dialog = async (signal) => {
        // It would take the rest of what the person is typing as its answer.
        while (!signal.aborted && this.ctx.ui.getEditorText().trim()) await sleep(DRAFT_POLL_MS);
        if (!signal.aborted) await dialog(signal);
      };
      void this.enqueue(whenNotTyping, controller.signal).then(() => {
        this.shown.delete(key);
        this.postponed.add(key);
      });
    }
  }

  /** Also asks what was put off. */
  askAgain(): void {
    this.postponed.clear();
    this.update();
  }

  /** A second dialog would cover the first, and take the keys that were meant for it. */
  enqueue(dialog: Dialog, ...signals: AbortSignal[]): Promise<void> {
    const signal = AbortSignal.any([this.closing.signal, ...signals]);
    this.queue = this.queue
      .then(() => (signal.aborted ? undefined : dialog(signal)))
      .catch(this.warn);
    return this.queue;
  }

  close(): void {
    this.closing.abort();
  }

  private async approve(asked: Approval, signal: AbortSignal): Promise<void> {
    const agent = this.agents.records.get(asked.agentId);
    const choices = approvalChoices(asked);
    choices.push({ label: DENY, response: { approvalId: asked.approvalId, decision: "deny" } });
    const wish = `${agent ? title(agent) : asked.agentId} asks to ${approvalWish(asked)}:`;
    const reason = `Reason given: ${oneLine(asked.why, 500)}`;
    // It opens unasked, so an Enter that was meant for the editor must decide nothing.
    const labels = [LATER, ...choices.map(({ label }) => label)];
    const text = dialogText(this.ctx, wish, asked.command, [reason], labels);
    // Nor must a word with a "j", which Pi takes for the down arrow.
    const stopIgnoring = this.ctx.ui.onTerminalInput((key) => ({ consume: key === "j" }));
    const picked = await this.ctx.ui.select(text, labels, { signal }).finally(stopIgnoring);
    const choice = choices.find(({ label }) => label === picked);
    if (choice) await this.daemon.call("approvals.respond", choice.response);
  }

  private async answer(agent: AgentRecord, question: string, signal: AbortSignal): Promise<void> {
    const text = dialogText(this.ctx, `${title(agent)} asks:`, question);
    const answer = await this.ctx.ui.input(text, "Your answer", { signal });
    if (answer?.trim()) await this.daemon.call("agents.answer", { id: agent.id, answer });
  }
}

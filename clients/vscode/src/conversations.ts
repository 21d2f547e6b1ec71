import { hasEnded, isKind, messageOf, printable } from "@subagentd/client";
import type { AgentRecord, Daemon, DaemonEvent, Subscription } from "@subagentd/client";
import * as vscode from "vscode";
import { Documents, field } from "./documents";
import { details, SHORT, title, transcriptEntry } from "./text";
import { throttled } from "./throttle";

const VOID_THE_ANSWER = ["retrying", "model_changed", "completed", "failed", "resumed"];

/** The stored transcript, which events only prompt it to read further, and the answer under way. */
class Conversation {
  readonly subscription: Subscription;
  private stored = "";
  private cursor = 0;
  private streamed = "";
  private footer = "";
  private isStale = false;
  private readonly update: () => void;

  constructor(
    private readonly daemon: Daemon,
    private readonly id: string,
    onChange: () => void,
    private readonly onRead: () => void,
  ) {
    const error = (error: unknown) => {
      this.isStale = true;
      this.footer = isKind(error, "lost") ? "The daemon is away." : printable(messageOf(error));
      onChange();
    };
    this.update = throttled(
      100,
      async () => {
        if (this.isStale) await this.read();
        onChange();
      },
      error,
    );
    const load = async () => {
      const { seq } = await daemon.call("agents.transcript", { id, limit: 1 }, "never");
      this.refresh();
      return seq;
    };
    const event = (event: DaemonEvent) => this.apply(event);
    this.subscription = daemon.subscribe({ id, deltas: true }, { load, event, error });
  }

  get text(): string {
    const streamed = this.streamed && `\n${printable(this.streamed)}\n`;
    return `${this.stored}${streamed}\n── ${this.footer}\n`.trimStart();
  }

  refresh(): void {
    this.isStale = true;
    this.update();
  }

  private apply(event: DaemonEvent): void {
    if (event.event === "subagents:delta") {
      const { kind, offset, text } = event.data;
      if (kind === "text") this.streamed = offset ? this.streamed + text : text;
      return this.update();
    }
    const isWhole = event.event === "subagents:message" && event.data.origin === "model";
    if (isWhole || VOID_THE_ANSWER.some((name) => event.event === `subagents:${name}`)) {
      this.streamed = "";
    }
    this.refresh();
  }

  private async read(): Promise<void> {
    const { daemon, id } = this;
    this.isStale = false;
    const record = await daemon.call("agents.get", { id }, "never");
    for (let more = true; more;) {
      const page = await daemon.call("agents.transcript", { id, cursor: this.cursor }, "never");
      this.stored += page.messages.map(transcriptEntry).join("");
      this.cursor += page.messages.length;
      more = page.cursor !== null;
    }
    this.footer = details(record);
    if (hasEnded(record)) this.onRead();
  }
}

/** Each followed agent as a live document. `onRead` is told when a result has left the inbox. */
export class Conversations implements vscode.Disposable {
  private readonly open = new Map<string, Conversation>();
  private readonly documents = new Documents(
    "subagent-conversation",
    (uri) => this.of(field(uri, "agent")).text,
  );
  private readonly listeners = [
    vscode.workspace.onDidChangeTextDocument((change) => this.keepEndInSight(change)),
    // A document outlives its tab by minutes, in which its results would count as read.
    vscode.window.tabGroups.onDidChangeTabs(({ closed }) => closed.length && this.dropClosed()),
  ];

  constructor(
    private readonly daemon: Daemon,
    private readonly onRead: () => void,
  ) {}

  async show(record: AgentRecord): Promise<void> {
    await this.documents.show(title(record, SHORT), { agent: record.id });
    // Only now: until it has a tab, the closing of any other would drop it.
    this.of(record.id);
  }

  refresh(): void {
    for (const conversation of this.open.values()) conversation.refresh();
  }

  dispose(): void {
    vscode.Disposable.from(this.documents, ...this.listeners).dispose();
  }

  private of(id: string): Conversation {
    const conversation =
      this.open.get(id) ??
      new Conversation(
        this.daemon,
        id,
        () => this.open.has(id) && this.documents.reload(id),
        this.onRead,
      );
    this.open.set(id, conversation);
    return conversation;
  }

  private dropClosed(): void {
    const shown = vscode.window.tabGroups.all
      .flatMap(({ tabs }) => tabs.map(({ input }) => input))
      .filter((input) => input instanceof vscode.TabInputText)
      .filter(({ uri }) => uri.scheme === this.documents.scheme)
      .map(({ uri }) => field(uri, "agent"));
    for (const [id, { subscription }] of this.open) {
      if (shown.includes(id)) continue;
      subscription.close();
      this.open.delete(id);
    }
  }

  private keepEndInSight({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    const firstChanged = contentChanges.at(-1)?.range.start.line;
    if (document.uri.scheme !== this.documents.scheme || firstChanged === undefined) return;
    const end = document.lineAt(document.lineCount - 1).range;
    for (const editor of vscode.window.visibleTextEditors) {
      const lastSeen = editor.visibleRanges.at(-1)?.end.line ?? 0;
      if (editor.document === document && lastSeen + 2 >= firstChanged) editor.revealRange(end);
    }
  }
}

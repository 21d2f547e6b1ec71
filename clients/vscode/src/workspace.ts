import { isKind, recordOf } from "@subagentd/client";
import type { AgentRecord, Daemon, DaemonEvent, InboxItem, Subscription } from "@subagentd/client";
import * as vscode from "vscode";
import { throttled } from "./throttle";
import { report } from "./ui";

const LATEST = 200;
const EVENTS = [
  ...["created", "started", "resumed", "updated", "completed", "failed", "removed", "turn_end"],
  ...["approval_requested", "approval_answered", "question_asked", "question_answered"],
  ...["merged", "merge_failed", "workflow_started", "workflow_done", "schedule_due"],
];

interface Folder {
  cwd?: string;
  agents: Map<string, AgentRecord>;
  subscription?: Subscription;
}

/** The agents and the inbox of the window's folders, or of all projects if it has none. */
export class Workspace {
  inbox: InboxItem[] = [];
  /** With the items that are not listed. */
  inboxTotal = 0;
  private folders: Folder[] = [];
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  private readonly announce = throttled(200, () => this.changed.fire(), report);
  readonly refreshInbox = throttled(
    300,
    () => this.readInbox(),
    (error) => isKind(error, "lost", "unavailable", "shuttingDown") || report(error),
  );

  constructor(private readonly daemon: Daemon) {}

  /** Newest first. Two folders may be in one project. */
  get agents(): AgentRecord[] {
    const all = new Map(this.folders.flatMap((folder) => [...folder.agents]));
    return [...all.values()].sort((a, b) => b.createdAt - a.createdAt);
  }

  watch(): void {
    for (const folder of this.folders) folder.subscription?.close();
    const paths = vscode.workspace.workspaceFolders?.map(({ uri }) => uri.fsPath) ?? [undefined];
    this.folders = paths.map((cwd) => {
      // Until they are loaded anew, a command must still find them.
      const known = this.folders.find((folder) => folder.cwd === cwd)?.agents;
      const folder: Folder = { cwd, agents: new Map(known) };
      folder.subscription = this.daemon.subscribe(
        { cwd, events: EVENTS },
        { load: () => this.load(folder), event: (e) => this.apply(folder, e), error: report },
      );
      return folder;
    });
  }

  private async load(folder: Folder): Promise<number> {
    const { cwd } = folder;
    const latest = await this.daemon.listAgents({ cwd }, LATEST);
    const active = await this.daemon.listAgents({ cwd, status: ["queued", "running", "waiting"] });
    folder.agents = new Map([...latest.agents, ...active.agents].map((each) => [each.id, each]));
    this.announce();
    this.refreshInbox();
    return latest.seq;
  }

  private apply({ agents }: Folder, event: DaemonEvent): void {
    const record = recordOf(event);
    if (record) agents.set(record.id, record);
    if (event.event === "subagents:removed") agents.delete(event.data.id);
    if (event.event === "subagents:turn_end") {
      Object.assign(agents.get(event.id ?? "") ?? {}, event.data);
    } else this.refreshInbox();
    this.announce();
  }

  private async readInbox(): Promise<void> {
    const pages = await Promise.all(
      this.folders.map(({ cwd }) =>
        this.daemon.call("inbox.list", { cwd, limit: LATEST }, "never"),
      ),
    );
    const items = pages.flatMap((page) => page.items);
    this.inbox = [...new Map(items.map((item) => [item.id, item])).values()];
    // Two folders of one project give the same page.
    const unlisted = new Map(pages.map(({ items, total }) => [items[0]?.id, total - items.length]));
    this.inboxTotal = [...unlisted.values()].reduce((sum, each) => sum + each, this.inbox.length);
    this.announce();
  }
}

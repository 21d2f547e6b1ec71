// The two trees of the side bar.
import { hasEnded, printable, type AgentRecord, type InboxItem } from "@subagentd/client";
import * as vscode from "vscode";
import { details, inert, label, SHORT, summary, title } from "./text";
import type { Workspace } from "./workspace";

const STATUS_ICONS: Record<AgentRecord["status"], string> = {
  queued: "clock",
  running: "loading~spin",
  waiting: "debug-pause",
  completed: "pass",
  steered: "pass",
  aborted: "error",
  stopped: "circle-slash",
  error: "error",
  interrupted: "error",
};
/** Each kind's icon, and the command that deals with it. */
const KINDS: Record<InboxItem["kind"], [icon: string, command: string]> = {
  approval: ["shield", "request"],
  question: ["question", "message"],
  key: ["key", "follow"],
  conflict: ["warning", "review"],
  failed: ["error", "follow"],
  unmerged: ["git-pull-request", "review"],
  unread: ["mail", "follow"],
};

export const needsAnswer = ({ kind }: InboxItem) => ["approval", "question", "key"].includes(kind);

/** None for a workflow or a schedule, which only the CLI deals with. */
export function commandFor(item: InboxItem): string | undefined {
  return item.subject === "agent" ? `subagent.${KINDS[item.kind][1]}` : undefined;
}

/** For the `when` of the menus. */
const flags = (set: Record<string, boolean>) =>
  Object.keys(set)
    .filter((name) => set[name])
    .join(" ");

const tooltip = (of: AgentRecord | InboxItem, lines: string[]) =>
  inert(printable([title(of, 200), ...lines].join("\n")));

function agentRow(record: AgentRecord, hasChildren: boolean): vscode.TreeItem {
  const { id, landing } = record;
  const { Expanded, None } = vscode.TreeItemCollapsibleState;
  return {
    id,
    label: title(record, SHORT),
    description: summary(record),
    tooltip: tooltip(record, [`${record.type} · ${record.model} · ${id}`, details(record)]),
    iconPath: new vscode.ThemeIcon(STATUS_ICONS[record.status]),
    collapsibleState: hasChildren ? Expanded : None,
    command: { title: "Follow", command: "subagent.follow", arguments: [{ id }] },
    contextValue: flags({
      agent: true,
      active: !hasEnded(record),
      ended: hasEnded(record),
      approval: record.reason === "approval",
      unmerged: hasEnded(record) && ["unmerged", "conflict"].includes(landing?.state ?? ""),
    }),
  };
}

function inboxRow(item: InboxItem): vscode.TreeItem {
  const command = commandFor(item);
  return {
    id: item.id,
    label: title(item, SHORT),
    description: `${item.kind} · ${label(item.summary)}`,
    tooltip: tooltip(item, [item.summary, ...(item.notes ?? []), item.command]),
    iconPath: new vscode.ThemeIcon(KINDS[item.kind][0]),
    command: command ? { title: "Open", command, arguments: [{ id: item.id }] } : undefined,
    contextValue: flags({
      agent: item.subject === "agent",
      ended: item.subject === "agent" && !needsAnswer(item),
      unmerged: item.kind === "unmerged" || item.kind === "conflict",
      dismissible: !needsAnswer(item),
    }),
  };
}

/** Fires only if the rows differ, since VS Code can lose a click that comes during a refresh. */
function whenRowsChange(workspace: Workspace, rows: () => vscode.TreeItem[]): vscode.Event<void> {
  const changed = new vscode.EventEmitter<void>();
  let shown = "";
  workspace.onDidChange(() => {
    const before = shown;
    shown = JSON.stringify(rows());
    if (shown !== before) changed.fire();
  });
  return changed.event;
}

export class Views implements vscode.Disposable {
  private readonly agents: vscode.TreeView<AgentRecord>;
  private readonly inbox: vscode.TreeView<InboxItem>;

  constructor(workspace: Workspace) {
    let children = new Map<string | undefined, AgentRecord[]>();
    workspace.onDidChange(() => {
      children = byParent(workspace.agents);
      const { inbox, inboxTotal } = workspace;
      this.inbox.badge = { value: inboxTotal, tooltip: "In the inbox" };
      this.inbox.message =
        inboxTotal > inbox.length ? `The first ${inbox.length} of ${inboxTotal}.` : undefined;
    });
    const row = (record: AgentRecord) => agentRow(record, children.has(record.id));
    this.agents = vscode.window.createTreeView<AgentRecord>("subagent.agents", {
      treeDataProvider: {
        onDidChangeTreeData: whenRowsChange(workspace, () => workspace.agents.map(row)),
        getChildren: (parent) => children.get(parent?.id),
        getTreeItem: row,
      },
    });
    this.inbox = vscode.window.createTreeView<InboxItem>("subagent.inbox", {
      treeDataProvider: {
        onDidChangeTreeData: whenRowsChange(workspace, () => workspace.inbox.map(inboxRow)),
        getChildren: () => workspace.inbox,
        getTreeItem: inboxRow,
      },
    });
  }

  showConnection(connected: boolean): void {
    this.agents.message = connected
      ? undefined
      : "The daemon is away. This goes on when it is back.";
  }

  dispose(): void {
    this.agents.dispose();
    this.inbox.dispose();
  }
}

/** An agent whose parent is not listed goes at the top. */
function byParent(agents: AgentRecord[]): Map<string | undefined, AgentRecord[]> {
  const ids = new Set(agents.map(({ id }) => id));
  const children = new Map<string | undefined, AgentRecord[]>();
  for (const agent of agents) {
    const parent = agent.parentId && ids.has(agent.parentId) ? agent.parentId : undefined;
    if (!children.has(parent)) children.set(parent, []);
    children.get(parent)?.push(agent);
  }
  return children;
}

// The two trees of the side bar.
import { hasEnded, printable, type AgentRecord, type InboxItem } from "@subagentd/client";
import * as vscode from "vscode";
import { details, inert, label, summary, title } from "./text";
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

function agentRow(record: AgentRecord, hasChildren: boolean): vscode.TreeItem {
  const { id, landing } = record;
  const { Expanded, None } = vscode.TreeItemCollapsibleState;
  return {
    id,
    label: title(record),
    description: summary(record),
    tooltip: inert(`${label(`${record.type} · ${record.model} · ${id}`)}\n${details(record)}`),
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
    label: title(item),
    description: `${item.kind} · ${label(item.summary)}`,
    tooltip: inert(printable([item.summary, ...(item.notes ?? []), item.command].join("\n"))),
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

export class Views implements vscode.Disposable {
  private readonly agents: vscode.TreeView<AgentRecord>;
  private readonly inbox: vscode.TreeView<InboxItem>;

  constructor(workspace: Workspace) {
    const onDidChangeTreeData = workspace.onDidChange;
    let children = new Map<string | undefined, AgentRecord[]>();
    workspace.onDidChange(() => {
      children = byParent(workspace.agents);
      this.inbox.badge = { value: workspace.inbox.length, tooltip: "In the inbox" };
    });
    this.agents = vscode.window.createTreeView<AgentRecord>("subagent.agents", {
      treeDataProvider: {
        onDidChangeTreeData,
        getChildren: (parent) => children.get(parent?.id),
        getTreeItem: (record) => agentRow(record, children.has(record.id)),
      },
    });
    this.inbox = vscode.window.createTreeView<InboxItem>("subagent.inbox", {
      treeDataProvider: {
        onDidChangeTreeData,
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

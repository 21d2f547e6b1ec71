// Notifications come from the inbox, not from events, so none is missed while the daemon is away.
import type { InboxItem } from "@subagentd/client";
import * as vscode from "vscode";
import { title } from "./text";
import { inform, warn } from "./ui";
import { commandFor, needsAnswer } from "./views";
import type { Workspace } from "./workspace";

const MOST_AT_ONCE = 3;
const NEWS: Record<InboxItem["kind"], string> = {
  approval: "needs approval",
  question: "asks",
  key: "waits for a key",
  conflict: "has a conflict",
  failed: "failed",
  unmerged: "has work to review",
  unread: "has ended",
};

/** An ended run is news once, although reading or merging it changes its kind. */
const keyOf = (item: InboxItem) =>
  `${item.id} ${item.approval?.approvalId ?? item.since} ${item.kind === "conflict"}`;

export function announceNews(workspace: Workspace): vscode.Disposable {
  const started = Date.now();
  const seen = new Set<string>();
  return workspace.onDidChange(() => {
    const news = workspace.inbox.filter(
      (item) => !seen.has(keyOf(item)) && (needsAnswer(item) || item.since >= started),
    );
    for (const item of news) seen.add(keyOf(item));
    if (news.length <= MOST_AT_ONCE) for (const item of news) void announce(item);
    else void offer(warn(`${news.length} agents need you.`, "Open"), "subagent.inbox.focus");
  });
}

async function announce(item: InboxItem): Promise<void> {
  const command = commandFor(item);
  const text = `“${title(item)}” ${NEWS[item.kind]}: ${item.summary}`;
  const show = item.kind === "unmerged" || item.kind === "unread" ? inform : warn;
  if (command) await offer(show(text, "Open"), command, { id: item.id });
  else await show(`${text} Run: ${item.command}`);
}

async function offer(clicked: Thenable<unknown>, command: string, ...args: unknown[]) {
  if (await clicked) await vscode.commands.executeCommand(command, ...args);
}

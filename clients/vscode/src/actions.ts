// What a person does to one agent.
import { hasEnded, type AgentRecord, type Daemon } from "@subagentd/client";
import * as vscode from "vscode";
import type { Changes } from "./changes";
import type { Conversations } from "./conversations";
import { count, title } from "./text";
import { ask, confirm, inform, isCut, showText, warn, withProgress } from "./ui";

const PULL_REQUEST = "Open Pull Request";

export async function message(
  daemon: Daemon,
  record: AgentRecord,
  conversations: Conversations,
): Promise<void> {
  const { id, question } = record;
  if (question) {
    const prompt = `“${title(record)}” asks: ${question.text}`;
    if (isCut(prompt)) await conversations.show(record);
    const answer = await ask(prompt);
    // It may have gone on to another question while the person typed.
    const { question: open } = await daemon.call("agents.get", { id });
    if (open?.deadline !== question.deadline) throw new Error("That question is no longer open.");
    await daemon.call("agents.answer", { id, answer });
    return;
  }
  const text = await ask(`${hasEnded(record) ? "Resume" : "Steer"} “${title(record)}”`);
  // It may have ended while the person typed.
  if (hasEnded(await daemon.call("agents.get", { id }))) {
    await daemon.call("agents.resume", { id, prompt: text, env: daemon.environment() }, "always");
  } else await daemon.call("agents.steer", { id, message: text });
}

export async function merge(daemon: Daemon, record: AgentRecord, changes: Changes): Promise<void> {
  const name = `“${title(record)}”`;
  const { comments } = await daemon.call("comments.list", { id: record.id });
  const unsent = comments.length ? ` You have not sent ${count(comments.length, "comment")}.` : "";
  const stale = (await changes.isStale(record.id))
    ? " It has changed since you opened its review."
    : "";
  // Work that stayed out of a pull request or another branch must not land in the checkout.
  const last = isUnmerged(record) ? record.landing : undefined;
  const into = last?.into ?? null;
  const askedFor = last?.askedFor ?? [];
  const ways = askedFor.includes("squash") ? ["Squash", "Merge"] : ["Merge", "Squash"];
  const how = await confirm(
    `Check and merge the work of ${name}${into ? ` into ${into}` : ""}?${stale}${unsent}`,
    ...(askedFor.includes("pr") ? [PULL_REQUEST, ...ways] : ways),
  );
  const pr = how === PULL_REQUEST;
  const squash = pr ? askedFor.includes("squash") : how === "Squash";
  const order = { ids: [record.id], into, pr, squash, env: daemon.environment() };
  const { results } = await withProgress(`Merging ${name}…`, daemon.call("merges.add", order));
  for (const { merged, stayedOut } of results) {
    if (merged) {
      const where = merged.url ? `in ${merged.url}` : `on ${merged.into}`;
      void inform([`${name} is ${where}.`, ...(merged.notes ?? [])].join(" "));
    }
    if (stayedOut) void explain(`${name} stayed out. ${stayedOut.message}`, stayedOut.output);
  }
}

function isUnmerged({ landing }: AgentRecord): boolean {
  return landing?.state === "unmerged" || landing?.state === "conflict";
}

async function explain(why: string, output?: string): Promise<void> {
  if (await warn(why, ...(output ? ["Show Output"] : []))) await showText("Output", output ?? "");
}

export async function undo(daemon: Daemon, record: AgentRecord): Promise<void> {
  const where = record.worktree ? "on its branch" : "to your files";
  await confirm(`Undo the changes of “${title(record)}” ${where}?`, "Undo");
  const undone = await daemon.call("agents.undo", { id: record.id });
  const files = count(undone.count, "file");
  if (!undone.count) void inform("Nothing to undo.");
  else if (undone.redone) void inform(`Took back the last undo, in ${files}.`);
  else void inform(`Undid ${files}. A second undo takes that back.`);
  if (undone.leftOut.length) void warn(`No checkpoint has ${undone.leftOut.join(", ")}.`);
}

export async function open(daemon: Daemon, record: AgentRecord): Promise<void> {
  const { path } = await daemon.call("agents.open", { id: record.id });
  const options = { forceNewWindow: true };
  await vscode.commands.executeCommand("vscode.openFolder", vscode.Uri.file(path), options);
}

export async function remove(daemon: Daemon, record: AgentRecord): Promise<void> {
  const force = isUnmerged(record);
  const otherwise = record.worktree
    ? "What has landed stays."
    : "Its changes to your files stay, and can no longer be undone.";
  const loss = force ? "Its unmerged work is deleted." : otherwise;
  await confirm(`Remove “${title(record)}”? ${loss}`, "Remove");
  const { commit } = await daemon.call("agents.remove", { id: record.id, force });
  if (commit) void inform(`Removed “${title(record)}”. Its branch was at ${commit.slice(0, 12)}.`);
}

import type { AgentRecord } from "@subagentd/client";
import * as vscode from "vscode";
import * as actions from "./actions";
import { Approvals } from "./approvals";
import { Changes } from "./changes";
import { Comments, type ShownComment } from "./comments";
import { connect } from "./connect";
import { Conversations } from "./conversations";
import { field } from "./documents";
import { announceNews } from "./notices";
import { start } from "./start";
import { count, summary, title } from "./text";
import { ask, choose, inform, provideTexts, report } from "./ui";
import { Views } from "./views";
import { Workspace } from "./workspace";

/** What a command gets from a row, an editor's title or a comment thread. */
type Target = { id: string } | vscode.Uri | { uri: vscode.Uri } | undefined;

export function activate({ subscriptions }: vscode.ExtensionContext): void {
  try {
    subscriptions.push(...assemble());
  } catch (error) {
    report(error);
  }
}

function assemble(): vscode.Disposable[] {
  const daemon = connect((connected) => {
    views.showConnection(connected);
    conversations.refresh();
    workspace.refreshInbox();
  });
  const workspace = new Workspace(daemon);
  const views = new Views(workspace);
  const conversations = new Conversations(daemon, workspace.refreshInbox);
  const approvals = new Approvals(daemon);
  const changes = new Changes(daemon);
  const comments = new Comments(daemon, changes);
  workspace.watch();

  const onAgent = (act: (record: AgentRecord) => Promise<unknown>) => async (target: Target) => {
    const id = agentOf(target) || (await chooseAgent(workspace));
    await act(await daemon.call("agents.get", { id }));
  };
  const commands: Record<string, (target: never) => Promise<unknown>> = {
    start: async () => conversations.show(await start(daemon)),
    startType: async () => conversations.show(await start(daemon, { pickType: true })),
    follow: onAgent((record) => conversations.show(record)),
    message: onAgent((record) => actions.message(daemon, record, conversations)),
    stop: onAgent(({ id }) => daemon.call("agents.abort", { id })),
    request: onAgent(({ id }) => approvals.show(id)),
    approve: (uri?: vscode.Uri) => approvals.approve(uri),
    deny: (uri?: vscode.Uri) => approvals.deny(uri),
    review: onAgent(async (record) => comments.load(record.id, await changes.show(record))),
    addComment: (reply: vscode.CommentReply) => comments.add(reply),
    deleteComment: (comment: ShownComment) => comments.delete(comment),
    commentOnAll: onAgent(async (record) => {
      const text = await ask(`A comment on the work of “${title(record)}”`);
      await daemon.call("comments.add", { id: record.id, text });
      void inform("Noted. Send Comments gives it to the agent.");
    }),
    send: onAgent(async ({ id }) => {
      const sent = await daemon.call("comments.send", { id, env: daemon.environment() }, "always");
      comments.forget(id);
      void inform(`Sent ${count(sent.count, "comment")} to “${title(sent.agent)}”.`);
    }),
    merge: onAgent((record) => actions.merge(daemon, record, changes)),
    undo: onAgent((record) => actions.undo(daemon, record)),
    open: onAgent((record) => actions.open(daemon, record)),
    remove: onAgent(async (record) => {
      await actions.remove(daemon, record);
      comments.forget(record.id);
    }),
    dismiss: ({ id }: { id: string }) => daemon.call("inbox.dismiss", { ids: [id] }),
    refresh: () => daemon.call("initialize", {}).then(() => workspace.watch()),
  };
  return [
    ...Object.entries(commands).map(([name, run]) =>
      vscode.commands.registerCommand(`subagent.${name}`, (...args: never[]) => {
        // A row that is being replaced comes as undefined, and must not mean the editor's agent.
        if (args.length && !args[0]) return void inform("The list has just changed. Try again.");
        return run(args[0] as never)
          .catch(report)
          .finally(workspace.refreshInbox);
      }),
    ),
    announceNews(workspace),
    provideTexts(),
    vscode.workspace.onDidChangeWorkspaceFolders(() => workspace.watch()),
    // No event tells of a result that was read elsewhere, or of a merge by hand.
    vscode.window.onDidChangeWindowState(({ focused }) => focused && workspace.refreshInbox()),
    ...[views, conversations, approvals, changes, comments],
    new vscode.Disposable(() => daemon.close()),
  ];
}

function agentOf(
  target: Target = vscode.window.activeTextEditor?.document.uri,
): string | undefined {
  if (!target || target instanceof vscode.Uri) return target && field(target, "agent");
  return "uri" in target ? field(target.uri, "agent") : target.id;
}

async function chooseAgent({ agents }: Workspace): Promise<string> {
  if (!agents.length) throw new Error("This project has no agent, or the daemon is not running.");
  return (await choose("Which agent?", agents, (each) => [title(each), summary(each)])).id;
}

import { printable } from "@subagentd/client";
import type { ChangedFile, Comment, Daemon, ParamsOf } from "@subagentd/client";
import * as vscode from "vscode";
import type { Changes } from "./changes";
import { field } from "./documents";
import { prefixed } from "./text";

export interface ShownComment extends vscode.Comment {
  agent: string;
  number: number;
}

/** The comments that wait in the daemon, as threads in the diff editor. */
export class Comments implements vscode.Disposable {
  private readonly controller = vscode.comments.createCommentController("subagent", "Subagents");
  private readonly threads = new Map<vscode.CommentThread, ShownComment>();

  constructor(
    private readonly daemon: Daemon,
    private readonly changes: Changes,
  ) {
    this.controller.options = { placeHolder: "A comment for the agent" };
    this.controller.commentingRangeProvider = {
      provideCommentingRanges: ({ uri, lineCount }) =>
        uri.scheme === changes.documents.scheme ? [new vscode.Range(0, 0, lineCount - 1, 0)] : [],
    };
  }

  async add({ thread, text }: vscode.CommentReply): Promise<void> {
    const id = field(thread.uri, "agent");
    const comment = await this.daemon.call("comments.add", { id, ...(await placed(thread, text)) });
    this.fill(thread, id, { ...comment, text });
  }

  async delete({ agent, number }: ShownComment): Promise<void> {
    await this.daemon.call("comments.remove", { id: agent, numbers: [number] });
    this.forget(agent, number);
  }

  /** A comment without a place among these files goes at the top of the first. */
  async load(id: string, files: ChangedFile[]): Promise<void> {
    const { comments } = await this.daemon.call("comments.list", { id });
    this.forget(id);
    for (const comment of comments) {
      const own = files.find(({ path }) => path === comment.path);
      const file = own ?? files[0];
      if (!file) return;
      const line = own ? lineIn(own, comment) : 0;
      const span = own && comment.line && comment.endLine ? comment.endLine - comment.line : 0;
      const uri = this.changes.uri(id, file, file.after == null ? "before" : "after");
      const range = new vscode.Range(line, 0, line + span, 0);
      this.fill(this.controller.createCommentThread(uri, range, []), id, comment);
    }
  }

  forget(agent: string, number?: number): void {
    for (const [thread, shown] of this.threads) {
      if (shown.agent !== agent || (number && shown.number !== number)) continue;
      thread.dispose();
      this.threads.delete(thread);
    }
  }

  dispose(): void {
    this.controller.dispose();
  }

  private fill(thread: vscode.CommentThread, agent: string, comment: Comment): void {
    // A string is shown as plain text, unlike a MarkdownString.
    const body = printable(comment.text);
    const mode = vscode.CommentMode.Preview;
    const shown = { agent, number: comment.number, body, mode, author: { name: "You" } };
    thread.comments = [shown];
    thread.canReply = false;
    thread.label = "Not sent yet";
    thread.collapsibleState = vscode.CommentThreadCollapsibleState.Expanded;
    this.threads.set(thread, shown);
  }
}

/** The daemon quotes only the agent's version, so lines of the old one are quoted in the text. */
async function placed(
  { uri, range }: vscode.CommentThread,
  text: string,
): Promise<Omit<ParamsOf<"comments.add">, "id">> {
  const document = await vscode.workspace.openTextDocument(uri);
  const path = field(uri, "path");
  // After a final line end, the editor shows one line more than the file has.
  const lastLine = document.positionAt(document.getText().replace(/\r?\n$/, "").length).line;
  const first = document.lineAt(Math.min(range.start.line, lastLine));
  const last = document.lineAt(Math.min(range.end.line, lastLine));
  if (field(uri, "side") === "after") {
    const [line, endLine] = [first.lineNumber + 1, last.lineNumber + 1];
    return { text, path, line, endLine, lineText: first.text };
  }
  const quote = prefixed("> ", document.getText(first.range.union(last.range)));
  return { text: `About these lines of ${path}, from before your change:\n${quote}\n${text}` };
}

/** From 0. A diff's numbers differ from the agent's when the target has changed the file too. */
function lineIn({ after }: ChangedFile, { line, quote }: Comment): number {
  const near = (line ?? 1) - 1;
  const wanted = quote?.split("\n", 1)[0];
  const same = (after ?? "").split("\n").flatMap((text, index) => (text === wanted ? index : []));
  return same.sort((a, b) => Math.abs(a - near) - Math.abs(b - near))[0] ?? near;
}

import { approvalChoices, approvalWish, oneLine } from "@subagentd/client";
import type { Approval, Daemon, ParamsOf } from "@subagentd/client";
import * as vscode from "vscode";
import { Documents, field } from "./documents";
import { prefixed } from "./text";
import { ask, choose } from "./ui";

const GONE = "This request is no longer open.";

/** A request is answered from a document that shows all of it, since a dialog would cut it. */
export class Approvals implements vscode.Disposable {
  private readonly documents = new Documents("subagent-request", async (uri) => {
    const asked = await this.find(uri);
    if (!asked) return GONE;
    return [
      `It asks to ${approvalWish(asked)}:`,
      prefixed("    ", asked.command),
      `Its reason: ${oneLine(asked.why, 500)}`,
      "── Approve or deny with the buttons at the top right.\n",
    ].join("\n\n");
  });

  constructor(private readonly daemon: Daemon) {}

  async show(id: string): Promise<void> {
    const { approvals } = await this.daemon.call("approvals.list", { id });
    const asked = approvals.find(({ agentId }) => agentId === id) ?? approvals[0];
    if (!asked) throw new Error("It does not wait for an approval.");
    const { agentId: agent, approvalId: approval } = asked;
    await this.documents.show(`Request of ${agent.slice(0, 6)}`, { agent, approval });
  }

  approve(uri?: vscode.Uri): Promise<void> {
    return this.respond(uri, async (asked) => {
      const choice = await choose("Approve", approvalChoices(asked), ({ label }) => [label]);
      return choice.response;
    });
  }

  deny(uri?: vscode.Uri): Promise<void> {
    return this.respond(uri, async ({ approvalId }) => {
      const why = await ask("Why not? You may leave this empty.", { optional: true });
      return { approvalId, decision: "deny", message: why || undefined };
    });
  }

  dispose(): void {
    this.documents.dispose();
  }

  private async find(uri: vscode.Uri): Promise<Approval | undefined> {
    const { approvals } = await this.daemon.call("approvals.list", { id: field(uri, "agent") });
    return approvals.find(({ approvalId }) => approvalId === field(uri, "approval"));
  }

  private async respond(
    uri = vscode.window.activeTextEditor?.document.uri,
    decide: (asked: Approval) => Promise<ParamsOf<"approvals.respond">>,
  ): Promise<void> {
    if (uri?.scheme !== this.documents.scheme) throw new Error("Open the request first.");
    const asked = await this.find(uri);
    if (!asked) throw new Error(GONE);
    await this.daemon.call("approvals.respond", await decide(asked));
    const { tabGroups } = vscode.window;
    const showsIt = ({ input }: vscode.Tab) =>
      input instanceof vscode.TabInputText && input.uri.query === uri.query;
    await tabGroups.close(tabGroups.all.flatMap(({ tabs }) => tabs.filter(showsIt)));
  }
}

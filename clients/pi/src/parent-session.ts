import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { isKind, type Daemon, type ParentMessage } from "@subagentd/client";
import type { Agents } from "./agents";

const ENTRY = "subagentd:session";

interface Link {
  /** A fork copies the entry, but not the agents. */
  piSession: string;
  sessionId: string;
}

export function textOf(content: string | { type: string; text?: string }[]): string {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
}

/** The daemon's session that stands for Pi's. Its id is kept in Pi's session file. */
export class ParentSession {
  private id?: string;
  private updates: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly pi: ExtensionAPI,
    private readonly ctx: ExtensionContext,
    private readonly daemon: Daemon,
    private readonly agents: Agents,
  ) {
    for (const entry of ctx.sessionManager.getEntries()) {
      const link = entry.type === "custom" && entry.customType === ENTRY && (entry.data as Link);
      if (link && link.piSession === ctx.sessionManager.getSessionId()) this.id = link.sessionId;
    }
    if (this.id) agents.follow(this.id);
  }

  /** Brings it up to date for a spawn, and gives its id. Calls side by side share one session. */
  update(withConversation: boolean): Promise<string> {
    const update = this.updates.then(() => this.send(withConversation));
    this.updates = update.catch(() => undefined);
    return update;
  }

  private async send(withConversation: boolean): Promise<string> {
    const { pi, ctx, daemon } = this;
    const state = {
      cwd: ctx.cwd,
      model: ctx.model && `${ctx.model.provider}/${ctx.model.id}`,
      thinking: ctx.model?.reasoning ? pi.getThinkingLevel() : undefined,
      systemPrompt: ctx.getSystemPrompt(),
      messages: withConversation ? this.conversation() : undefined,
    };
    try {
      if (this.id) await daemon.call("session.update", { sessionId: this.id, ...state }, "always");
    } catch (error) {
      if (!isKind(error, "notFound")) throw error;
      this.id = undefined;
    }
    if (!this.id) {
      this.id = (await daemon.call("session.start", state, "always")).sessionId;
      const link: Link = { piSession: ctx.sessionManager.getSessionId(), sessionId: this.id };
      pi.appendEntry(ENTRY, link);
      this.agents.follow(this.id);
    }
    await this.agents.loaded;
    return this.id;
  }

  /** Without the tools' output, which an agent can get again. */
  private conversation(): ParentMessage[] {
    const said = this.ctx.sessionManager.buildContextEntries().flatMap((entry): ParentMessage[] => {
      if ("summary" in entry) return [{ role: "user", content: entry.summary }];
      if (entry.type === "custom_message")
        return [{ role: "user", content: textOf(entry.content) }];
      const message = entry.type === "message" ? entry.message : undefined;
      if (message?.role !== "user" && message?.role !== "assistant") return [];
      return [{ role: message.role, content: textOf(message.content) }];
    });
    return said.filter(({ content }) => content.trim());
  }
}

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { hasEnded, printable, type AgentRecord } from "@subagentd/client";
import type { Dialogs } from "./dialogs";
import { agentLine } from "./render";
import type { Services } from "./tools";

const ANSWER = "Answer what is waiting";
const SHOWN_CHARS = 20_000;

/** The `/agents` command. */
export function showMenu(ctx: ExtensionContext, services: Services, dialogs: Dialogs) {
  const { agents } = services;
  return dialogs.enqueue(async (signal) => {
    const own = agents.own.reverse();
    if (!own.length) return ctx.ui.notify("This session has no subagents yet.", "info");
    const lines = own.map((agent) => agentLine(agent));
    const isAsked = agents.approvals.size > 0 || own.some(({ question }) => question);
    const picked = await ctx.ui.select("Subagents", isAsked ? [ANSWER, ...lines] : lines, {
      signal,
    });
    if (picked === ANSWER) return dialogs.askAgain();
    const chosen = own[lines.indexOf(picked ?? "")];
    if (!chosen) return;
    const agent = agents.find(chosen.id);
    const actions = actionsFor(ctx, services, agent, signal);
    const action = await ctx.ui.select(agentLine(agent), Object.keys(actions), { signal });
    await actions[action ?? ""]?.();
  });
}

function actionsFor(
  ctx: ExtensionContext,
  { daemon, runs }: Services,
  agent: AgentRecord,
  signal: AbortSignal,
): Record<string, () => Promise<unknown>> {
  const { id } = agent;
  const show = (verbose: boolean) => async () => {
    const { text } = await daemon.call("agents.report", { id, verbose, maxChars: SHOWN_CHARS });
    ctx.ui.notify(printable(text), "info");
  };
  const withText = (label: string, send: (text: string) => Promise<unknown>) => async () => {
    const text = await ctx.ui.input(label, undefined, { signal });
    if (text?.trim()) await send(text);
  };
  const conversation = { "Show its conversation": show(true) };
  if (hasEnded(agent)) {
    const resume = (prompt: string) => runs.resume({ id, prompt, env: daemon.environment() });
    return {
      "Show its result": show(false),
      ...conversation,
      Resume: withText("Next task", resume),
    };
  }
  return {
    ...conversation,
    Steer: withText("Message", (message) => daemon.call("agents.steer", { id, message })),
    Stop: () => daemon.call("agents.abort", { id }),
  };
}

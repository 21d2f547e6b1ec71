import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { oneLine, type Daemon, type TypeInfo } from "@subagentd/client";
import { Type, type Static } from "typebox";
import type { Agents } from "./agents";
import type { Delivery } from "./delivery";
import type { OwnRuns } from "./own-runs";
import { textOf, type ParentSession } from "./parent-session";
import { renderCall, renderText } from "./render";

export interface Services {
  daemon: Daemon;
  agents: Agents;
  parent: ParentSession;
  delivery: Delivery;
  runs: OwnRuns;
}

const TYPE_LIST_CHARS = 4000;

const text = (description: string) => Type.String({ description });
const flag = (description: string) => Type.Optional(Type.Boolean({ description }));
// Some providers refuse a union of literals.
const choice = <const T extends string>(values: T[], description: string) =>
  Type.Optional(Type.Unsafe<T>({ type: "string", enum: values, description }));
const agent_id = text("The agent's id or name");

const AgentArguments = Type.Object({
  prompt: text("The whole task"),
  description: text("A few words for lists"),
  subagent_type: text("One of the types"),
  name: Type.Optional(text("A name to use in place of its id")),
  model: Type.Optional(text("provider/id, or part of a name. By default its type's, or yours")),
  thinking: choice(
    ["off", "minimal", "low", "medium", "high", "xhigh", "max"],
    "How hard to think",
  ),
  max_turns: Type.Optional(Type.Integer({ minimum: 1, description: "Turns before it wraps up" })),
  run_in_background: flag("True by default. With false, the call waits for the result"),
  resume: Type.Optional(text("An ended agent's id or name, to go on with")),
  isolated: flag("Give it no MCP tools"),
  inherit_context: flag("Show it your conversation"),
  isolation: choice(["off", "worktree"], "With worktree, its changes go on a branch of its own"),
});

const say = (text: string) => ({ content: [{ type: "text" as const, text }], details: {} });

async function report({ daemon, delivery }: Services, id: string, verbose?: boolean) {
  const { agent, text, failed } = await daemon.call("agents.report", { id, verbose });
  return { ...say(text), details: delivery.receipt(agent), isError: failed };
}

async function start(
  { daemon, agents, parent, runs }: Services,
  args: Static<typeof AgentArguments>,
  cwd: string,
  unattended: boolean,
) {
  if ("schedule" in args && args.schedule) {
    throw new Error("Nothing was started. Only the user can schedule: `subagent schedule add`.");
  }
  // Models fill the arguments that they do not need with "".
  const run = {
    prompt: args.prompt,
    model: args.model || undefined,
    thinking: args.thinking,
    maxTurns: args.max_turns,
    caller: "model" as const,
    env: daemon.environment(),
    unattended,
  };
  if (args.resume) {
    await parent.update(false);
    const { id } = agents.find(args.resume);
    await runs.require(id);
    return runs.resume({ ...run, id });
  }
  const type = args.subagent_type || "general-purpose";
  // The spawn says what is wrong with an unknown type.
  const kind = await daemon.call("types.get", { name: type, cwd }, "always").catch(() => undefined);
  return daemon.spawn({
    ...run,
    sessionId: await parent.update(Boolean(args.inherit_context || kind?.inheritContext)),
    type,
    name: args.name || undefined,
    description: args.description || undefined,
    background: args.run_in_background,
    inheritContext: args.inherit_context,
    // "off" would take a type out of its worktree, into the person's files.
    isolation: args.isolation === "worktree" ? "worktree" : undefined,
    noMcp: args.isolated,
  });
}

function describeTypes(types: TypeInfo[]): string {
  const usable = types.filter(({ enabled }) => enabled);
  const room = Math.min(TYPE_LIST_CHARS / usable.length, 200);
  const lines = usable.map(({ name, description }) =>
    room < 60 ? `- ${name}` : `- ${name}: ${oneLine(description, Math.floor(room))}`,
  );
  return lines.join("\n") || "- general-purpose";
}

const renderResult: ToolDefinition["renderResult"] = ({ content }, { expanded }, theme) =>
  renderText(textOf(content), expanded, theme);

export function registerTools(pi: ExtensionAPI, current: () => Services, types: TypeInfo[]): void {
  pi.registerTool({
    name: "Agent",
    label: "Agent",
    description:
      "Hand a self-contained task to another agent. It works in the background, and a message" +
      " brings you its result, so do not poll: go on with other work, or end your turn." +
      ` Several calls run side by side.\nTypes:\n${describeTypes(types)}`,
    parameters: AgentArguments,
    renderCall: (args, theme) => renderCall("Agent", args.description, theme),
    renderResult,
    async execute(_, args, signal, __, ctx) {
      const services = current();
      const agent = await start(services, args, ctx.cwd, !ctx.hasUI);
      const { id } = agent;
      services.agents.add(agent);
      const background = (args.resume ? args.run_in_background : agent.background) ?? true;
      // Without a UI, Pi exits at the end of the turn.
      if (background && ctx.hasUI) {
        const started = `Agent ${id} is at work. A message will bring its result.`;
        return say([started, ...(agent.notes ?? [])].join("\n"));
      }
      await services.agents.wait(id, signal);
      if (signal?.aborted) await services.daemon.call("agents.abort", { id });
      return report(services, id);
    },
  });
  pi.registerTool({
    name: "get_subagent_result",
    label: "Subagent result",
    description: "Get a subagent's status, or its result if it has ended.",
    parameters: Type.Object({
      agent_id,
      wait: flag("Wait for its end"),
      verbose: flag("Add an outline of its conversation"),
    }),
    renderCall: (args, theme) => renderCall("Result of", args.agent_id, theme),
    renderResult,
    async execute(_, args, signal) {
      const services = current();
      const { id } = services.agents.find(args.agent_id);
      if (args.wait) await services.agents.wait(id, signal);
      return report(services, id, args.verbose);
    },
  });
  pi.registerTool({
    name: "steer_subagent",
    label: "Steer subagent",
    description: "Send a message to a subagent that is at work, or answer its question.",
    parameters: Type.Object({ agent_id, message: text("It reads this before its next turn") }),
    renderCall: (args, theme) => renderCall("Steer", args.agent_id, theme),
    renderResult,
    async execute(_, { agent_id, message }) {
      const { agents, daemon, runs } = current();
      const { id } = agents.find(agent_id);
      await runs.require(id);
      await daemon.call("agents.steer", { id, message });
      return say(`Sent to agent ${id}.`);
    },
  });
}

import { existsSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Daemon, messageOf, oneLine, printable } from "@subagentd/client";
import { Agents } from "./agents";
import { Delivery, NOTICE } from "./delivery";
import { Dialogs } from "./dialogs";
import { emitLifecycle } from "./lifecycle";
import { showMenu } from "./menu";
import { OwnRuns } from "./own-runs";
import { ParentSession } from "./parent-session";
import { renderNotice, showWidget } from "./render";
import { registerTools, type Services } from "./tools";

/** A daemon that does not answer must not keep Pi from working. */
const START_MS = 15_000;

/** The one on the PATH, or else that of the checkout in which this was built. */
function subagentCommand(): string {
  const checkout = fileURLToPath(new URL("../../../.venv/bin", import.meta.url));
  // A relative folder would be in the project, where an agent can write.
  const folders = (process.env.PATH ?? "").split(delimiter).filter(isAbsolute);
  const folder = folders.find((each) => existsSync(join(each, "subagent"))) ?? checkout;
  return join(folder, "subagent");
}

function open(pi: ExtensionAPI, ctx: ExtensionContext) {
  let closed = false;
  let startFailed = false;
  const warn = (error: unknown) => {
    if (!closed) ctx.ui.notify(`Subagents: ${printable(messageOf(error))}`, "warning");
  };
  const onConnection = (connected: boolean) => {
    redraw();
    if (connected && startFailed) void tryToStart();
  };
  const daemon = new Daemon({ command: subagentCommand(), onConnection });
  const agents = new Agents(daemon, warn);
  const parent = new ParentSession(pi, ctx, daemon, agents);
  const delivery = new Delivery(pi, ctx, daemon, agents, warn);
  const dialogs = new Dialogs(ctx, daemon, agents, warn);
  const redraw = () => showWidget(ctx, agents, daemon.connected);

  agents.on("change", () => {
    redraw();
    dialogs.update();
    delivery.schedule();
  });
  agents.on("event", (event) => {
    emitLifecycle(pi, event, agents.records.get(event.id ?? ""));
    if (event.event === "subagents:notified") {
      ctx.ui.notify(`Agent ${event.id}: ${oneLine(event.data.message, 1000)}`, "info");
    }
  });
  const services: Services = {
    daemon,
    agents,
    parent,
    delivery,
    runs: new OwnRuns(pi, ctx, daemon),
  };
  const start = async () => {
    const { types } = await daemon.call("types.list", { cwd: ctx.cwd });
    registerTools(pi, () => services, types);
    await agents.loaded;
    pi.events.emit("subagents:ready", {});
  };
  const tryToStart = () => {
    startFailed = false;
    return start().catch((error: unknown) => {
      startFailed = true;
      warn(error);
    });
  };
  const close = () => {
    closed = true;
    for (const part of [agents, delivery, dialogs, daemon]) part.close();
  };
  const started = Promise.race([tryToStart(), sleep(START_MS, undefined, { ref: false })]);
  return { ...services, dialogs, warn, close, started };
}

export default function (pi: ExtensionAPI): void {
  let session: ReturnType<typeof open> | undefined;
  const current = () => {
    if (!session) throw new Error("Pi's session has not started.");
    return session;
  };

  registerTools(pi, current, []);
  pi.registerMessageRenderer(NOTICE, renderNotice);
  pi.registerCommand("agents", {
    description: "See, answer, steer and stop this session's subagents",
    handler: (_, ctx) => showMenu(ctx, current(), current().dialogs).catch(current().warn),
  });
  pi.on("session_start", (_, ctx) => {
    session?.close();
    session = open(pi, ctx);
  });
  pi.on("before_agent_start", async (_, ctx) => {
    await current().started;
    // Without a UI Pi runs one prompt and cannot be woken, so results go along with that prompt.
    return ctx.hasUI ? undefined : { message: await current().delivery.take(() => true) };
  });
  pi.on("agent_settled", () => session?.delivery.saveFetched());
  pi.on("session_shutdown", () => session?.close());
}

// Prints a line for each step, and goes on when it gets one.
import { once } from "node:events";
import { Daemon, hasEnded } from "@subagentd/client";
import { Agents } from "../../../clients/pi/src/agents";

async function main(count: number, prompt: string, cwd = process.cwd()) {
  const daemon = new Daemon();
  const fail = (error: unknown) => {
    console.error(error);
    process.exit(1);
  };
  const step = async (label: string, work: () => Promise<unknown>) => {
    console.log(label);
    await once(process.stdin, "data");
    await work();
    console.log("done");
  };
  const { sessionId } = await daemon.call("session.start", { cwd }, "never");
  const follow = async () => {
    const agents = new Agents(daemon, fail);
    agents.follow(sessionId);
    await agents.loaded;
    return agents;
  };
  const agents = await follow();
  const spawn = async () => agents.add(await daemon.spawn({ sessionId, prompt }));
  const each = (work: (id: string) => Promise<unknown>) =>
    Promise.all([...agents.records.keys()].map(work));

  await daemon.call("queue.pause", {});
  await step("spawning", () => Promise.all(Array.from({ length: count }, spawn)));
  await step("following, with a wait for each", () =>
    Promise.all([each((id) => agents.wait(id)), daemon.call("queue.resume", {})]),
  );
  if (agents.own.filter(hasEnded).length !== count) fail("Not all have ended.");
  await step("loading them anew", follow);
  await step("a report of each", () => each((id) => daemon.call("agents.report", { id })));
  const messages = [{ role: "user" as const, content: "wörd ".repeat(count * 1500) }];
  await step("a large request", () => daemon.call("session.append", { sessionId, messages }));
  const { id } = await daemon.spawn({ cwd, prompt: "wörd ".repeat(count * 1500) });
  await daemon.call("agents.wait", { id });
  await step("a large reply", () => daemon.call("agents.transcript", { id }));
  daemon.close();
  console.log("");
}

void main(Number(process.argv[2]), process.argv[3]);

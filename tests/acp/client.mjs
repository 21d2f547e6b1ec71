// Drives a bridge with npm's SDK, and prints what it saw. Arguments: three prompts, then the command.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const [plain, asking, hanging, command, ...args] = process.argv.slice(2);
const bridge = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
const [frames, copy] = Readable.toWeb(bridge.stdout).tee();
const stream = acp.ndJsonStream(Writable.toWeb(bridge.stdin), frames);
const { agent, client } = acp.methods;
const seen = { asked: [], stops: [], live: [], loaded: [] };
let updates = seen.live;
let onText = () => {};

await acp
  .client({ name: "test" })
  .onNotification(client.session.update, ({ params: { update } }) => {
    updates.push(update);
    onText(update.content?.text);
  })
  .onRequest(client.session.requestPermission, ({ params }) => {
    seen.asked.push(params.toolCall.title);
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(stream, async (peer) => {
    seen.hello = await peer.request(agent.initialize, {
      protocolVersion: acp.PROTOCOL_VERSION,
      clientCapabilities: { auth: { terminal: true } },
    });
    const place = { cwd: process.cwd(), mcpServers: [] };
    const { sessionId } = await peer.request(agent.session.new, place);
    onText = (text) => text === "Hanging." && peer.notify(agent.session.cancel, { sessionId });
    for (const text of [plain, asking, hanging]) {
      const prompt = [{ type: "text", text }];
      seen.stops.push((await peer.request(agent.session.prompt, { sessionId, prompt })).stopReason);
    }
    [updates, onText] = [seen.loaded, () => {}];
    await peer.request(agent.session.load, { sessionId, ...place });
    seen.listed = (await peer.request(agent.session.list, {})).sessions.map((s) => s.sessionId);
    seen.sessionId = sessionId;
    updates = [];
    await peer.request(agent.session.close, { sessionId });
    await peer.request(agent.session.resume, { sessionId, ...place });
    await peer.request(agent.session.setConfigOption, { sessionId, configId: "thinking", value: "low" });
    await peer.request(agent.session.delete, { sessionId });
    seen.left = (await peer.request(agent.session.list, {})).sessions;
  });
bridge.stdin.end();
seen.frames = (await new Response(copy).text()).trim().split("\n").map((line) => JSON.parse(line));
console.log(JSON.stringify(seen));

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { AgentRecord, Daemon, ParamsOf } from "@subagentd/client";

const ENTRY = "subagentd:resumed";

export const runKey = ({ id, run }: AgentRecord) => `${id}:${run}`;

/** A run from another client may have `--network` or `--yes`, which the model must not get to use. */
export class OwnRuns {
  constructor(
    private readonly pi: ExtensionAPI,
    private readonly ctx: ExtensionContext,
    private readonly daemon: Daemon,
  ) {}

  async resume(request: ParamsOf<"agents.resume">): Promise<AgentRecord> {
    const record = await this.daemon.call("agents.resume", request, "always");
    // Access is handed on from run to run.
    if (this.has({ ...record, run: record.run - 1 })) this.pi.appendEntry(ENTRY, runKey(record));
    return record;
  }

  async require(id: string): Promise<void> {
    if (this.has(await this.daemon.call("agents.get", { id }))) return;
    throw new Error(`Someone else has resumed agent ${id}, so it is theirs. Start another.`);
  }

  private has(record: AgentRecord): boolean {
    if (record.run === 1) return true;
    return this.ctx.sessionManager
      .getEntries()
      .some((e) => e.type === "custom" && e.customType === ENTRY && e.data === runKey(record));
  }
}

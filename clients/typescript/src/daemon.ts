import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile, realpath } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { Connection } from "./connection";
import { DaemonError, isKind, messageOf } from "./errors";
import { places } from "./places";
import type { AgentRecord } from "./protocol.generated";
import { Subscription, type Subscriber } from "./subscription";
import type { Method, ParamsOf, ResultOf } from "./types";

/** When a missing daemon is started. `unless-stopped` respects `subagent daemon stop`. */
export type Start = "always" | "unless-stopped" | "never";

export interface DaemonOptions {
  /** The `subagent` program. */
  command?: string;
  env?: NodeJS.ProcessEnv;
  onConnection?: (connected: boolean) => void;
}

const PAGE_AGENTS = 1000;
const FIRST_RETRY_MS = 50;
const LONGEST_RETRY_MS = 3200;
/** By this retry, whoever looks after a lost daemon has had time to bring it back. */
const RESTART_RETRY_MS = 1600;

/** One connection to the daemon: made on demand, and made again when it is lost. */
export class Daemon {
  private readonly env: NodeJS.ProcessEnv;
  private readonly subscriptions = new Set<Subscription>();
  private current?: Connection;
  private attempts: Promise<unknown> = Promise.resolve();
  private retry?: NodeJS.Timeout;
  private needsKeys = false;
  private closed = false;

  constructor(private readonly options: DaemonOptions = {}) {
    this.env = options.env ?? process.env;
  }

  get connected(): boolean {
    return this.current !== undefined;
  }

  /** For the `env` of a spawn or a resume. */
  environment(): Record<string, string> {
    return { ...this.env } as Record<string, string>;
  }

  /** Pass `always` for new work. A call that fails as `lost` may have taken effect. */
  async call<M extends Method>(
    method: M,
    params: ParamsOf<M>,
    start: Start = "unless-stopped",
  ): Promise<ResultOf<M>> {
    const connection = this.current ?? (await this.connect(start));
    if (connection) return connection.call(method, params);
    const advice = "New work starts it, and so does `subagent daemon start`.";
    throw new DaemonError("unavailable", `The daemon is not running. ${advice}`);
  }

  /** If the reply is lost it asks again, or else the caller would start the same work twice. */
  spawn(params: ParamsOf<"agents.spawn">): Promise<AgentRecord> {
    const request = { ...params, idempotencyKey: randomUUID() };
    const send = () => this.call("agents.spawn", request, "always");
    return send().catch((error: unknown) => {
      if (!isKind(error, "lost")) throw error;
      return send();
    });
  }

  /** Newest first, from as many pages as it takes. `seq` is that of the first page. */
  async listAgents(filter: ParamsOf<"agents.list">, most = Infinity) {
    const limit = Math.min(most, PAGE_AGENTS);
    const list = (cursor?: number) =>
      this.call("agents.list", { ...filter, limit, cursor }, "never");
    let page = await list();
    const { agents, seq } = page;
    while (page.cursor && agents.length < most) {
      page = await list(page.cursor);
      agents.push(...page.agents);
    }
    return { agents: agents.slice(0, most), seq };
  }

  /** Starts no daemon: it waits for one. */
  subscribe(params: ParamsOf<"events.subscribe">, subscriber: Subscriber): Subscription {
    const subscription = new Subscription(params, subscriber, () => {
      this.subscriptions.delete(subscription);
    });
    this.subscriptions.add(subscription);
    if (this.current) void subscription.attach(this.current);
    else if (!this.retry) this.reconnect(FIRST_RETRY_MS, "never");
    return subscription;
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.retry);
    for (const subscription of this.subscriptions) subscription.close();
    this.current?.close();
  }

  private connect(start: Start): Promise<Connection | undefined> {
    const attempt = this.attempts.then(() => this.current ?? this.reach(start));
    this.attempts = attempt.catch(() => undefined);
    return attempt;
  }

  private async reach(start: Start): Promise<Connection | undefined> {
    if (this.closed) return undefined;
    // Asked first, because under socket activation to connect is to start the daemon.
    const stopped = existsSync(join(places(this.env).state, "stopped"));
    let connection = stopped ? undefined : await this.open();
    if (!connection && (start === "always" || (start === "unless-stopped" && !stopped))) {
      await this.launch();
      connection = await this.open();
    }
    if (this.closed) return void connection?.close();
    if (connection) this.adopt(connection);
    return connection;
  }

  /** A daemon that was started with another XDG_RUNTIME_DIR names its socket in the store's lock. */
  private async open(): Promise<Connection | undefined> {
    const { socket, state } = places(this.env);
    const named = await readFile(join(state, "store.lock"), "utf8").catch(() => "");
    const other = named && named !== socket && (await Connection.open(named).catch(() => null));
    if (other) {
      // Node cannot see whether the lock is held, so the path may by now be another store's.
      const isOurs = async () =>
        (await realpath((await other.call("daemon.status", {})).stateDir)) ===
        (await realpath(state));
      if (await isOurs().catch(() => false)) return other;
      other.close();
    }
    return Connection.open(socket);
  }

  private async launch(): Promise<void> {
    const { command = "subagent" } = this.options;
    try {
      await promisify(execFile)(command, ["daemon", "start"], { env: this.env });
    } catch (error) {
      const { code, stderr } = error as { code?: unknown; stderr?: string };
      const cause =
        code === "ENOENT"
          ? `\`${command}\` was not found. Install subagentd, and put it on the PATH.`
          : stderr?.trim() || messageOf(error);
      throw new DaemonError("unavailable", `The daemon did not start: ${cause}`);
    }
    this.needsKeys = true;
  }

  private adopt(connection: Connection): void {
    this.current = connection;
    clearTimeout(this.retry);
    this.retry = undefined;
    void connection.closed.then(() => {
      this.current = undefined;
      this.needsKeys = true;
      if (this.closed) return;
      this.options.onConnection?.(false);
      this.reconnect(FIRST_RETRY_MS, "unless-stopped");
    });
    // A run that still lacks its key says so in its record.
    if (this.needsKeys)
      connection.call("auth.offer", { env: this.environment() }).catch(() => null);
    for (const subscription of this.subscriptions) void subscription.attach(connection);
    this.options.onConnection?.(true);
  }

  private reconnect(delay: number, start: Start): void {
    clearTimeout(this.retry);
    const attempt = async () => {
      // The next call meets the same fault, and reports it.
      await this.connect(delay === RESTART_RETRY_MS ? start : "never").catch(() => null);
      if (!this.current && !this.closed)
        this.reconnect(Math.min(2 * delay, LONGEST_RETRY_MS), start);
    };
    this.retry = setTimeout(() => void attempt(), delay).unref();
  }
}

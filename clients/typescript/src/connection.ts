import { once } from "node:events";
import { stat } from "node:fs/promises";
import { connect, type Socket } from "node:net";
import * as rpc from "vscode-jsonrpc/node";
import { DaemonError, type ErrorKind } from "./errors";
import type { DaemonEvent, Method, ParamsOf, ResultOf } from "./types";

const MOST_PARAMS_BYTES = (16 << 20) - 1024;

/** One socket to the daemon. */
export class Connection {
  readonly closed: Promise<void>;
  /** By the number of their subscription. */
  readonly listeners = new Map<number | undefined, (event: DaemonEvent) => void>();
  private readonly channel: rpc.MessageConnection;

  /** Undefined if nothing listens there. */
  static async open(path: string): Promise<Connection | undefined> {
    try {
      const { uid } = await stat(path);
      if (uid !== process.geteuid?.()) {
        const advice = "Set SUBAGENTD_HOME to a folder of your own.";
        throw new DaemonError("unavailable", `${path} belongs to another user. ${advice}`);
      }
      const socket = connect(path);
      await once(socket, "connect");
      return new Connection(socket);
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code === "ENOENT" || code === "ECONNREFUSED") return undefined;
      throw error;
    }
  }

  private constructor(private readonly socket: Socket) {
    const writer = new rpc.SocketMessageWriter(socket);
    // The library leaves a failed write's rejection unhandled, which would end the process.
    const write = writer.write.bind(writer);
    writer.write = (message) => write(message).catch(() => this.close());
    this.channel = rpc.createMessageConnection(new rpc.SocketMessageReader(socket), writer);
    this.channel.onNotification("event", (event: DaemonEvent) => {
      this.listeners.get(event.subscription)?.(event);
    });
    this.channel.listen();
    this.closed = new Promise((resolve) => {
      socket.once("close", () => {
        this.channel.dispose();
        resolve();
      });
    });
  }

  async call<M extends Method>(method: M, params: ParamsOf<M>): Promise<ResultOf<M>> {
    // The daemon refuses such frames unread, so its reply could not be matched to this call.
    const json = JSON.stringify(params, (_, value: unknown) =>
      typeof value === "string" ? value.replace(/\p{Cs}/gu, "\ufffd") : value,
    );
    if (Buffer.byteLength(json) > MOST_PARAMS_BYTES) {
      throw new DaemonError("limitExceeded", "The request is larger than 16 MiB.");
    }
    try {
      return await this.channel.sendRequest<ResultOf<M>>(method, JSON.parse(json));
    } catch (error) {
      const { data, message } = error as rpc.ResponseError<{ kind: ErrorKind }>;
      if (data?.kind) throw new DaemonError(data.kind, message, data);
      if (this.socket.destroyed) throw new DaemonError("lost", "The daemon closed the connection.");
      throw error;
    }
  }

  close(): void {
    this.socket.destroy();
  }
}

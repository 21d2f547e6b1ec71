import type { Connection } from "./connection";
import { isKind } from "./errors";
import type { DaemonEvent, ParamsOf } from "./types";

export interface Subscriber {
  /**
   * Reads the present state and gives its `seq`, from which events then follow. It runs first, and
   * again if the events since were removed or the store was replaced.
   */
  load?: () => Promise<number>;
  event: (event: DaemonEvent) => void;
  /** The daemon refused the subscription, or `load` threw. The next connection tries again. */
  error: (error: unknown) => void;
}

/** Goes on from its last `seq` on each new connection, with no gap and no repeat. */
export class Subscription {
  private seq?: number | null;
  private storeId?: string | null;
  private detach?: () => void;
  private closed = false;

  constructor(
    private readonly params: ParamsOf<"events.subscribe">,
    private readonly subscriber: Subscriber,
    private readonly onClose: () => void,
  ) {
    this.seq = params.after;
    this.storeId = params.storeId;
  }

  async attach(connection: Connection): Promise<void> {
    try {
      await this.subscribe(connection).catch((error: unknown) => {
        if (!isKind(error, "cursorTooOld", "wrongStore", "badCursor")) throw error;
        this.seq = this.storeId = undefined;
        return this.subscribe(connection);
      });
    } catch (error) {
      if (!this.closed && !isKind(error, "lost", "shuttingDown")) this.subscriber.error(error);
    }
  }

  close(): void {
    this.closed = true;
    this.detach?.();
    this.onClose();
  }

  private async subscribe(connection: Connection): Promise<void> {
    this.seq ??= await this.subscriber.load?.();
    const request = { ...this.params, after: this.seq, storeId: this.storeId };
    const { subscription, seq, storeId } = await connection.call("events.subscribe", request);
    this.seq ??= seq;
    this.storeId = storeId;
    connection.listeners.set(subscription, (event) => {
      this.seq = event.seq ?? this.seq;
      this.subscriber.event(event);
    });
    this.detach = () => {
      connection.listeners.delete(subscription);
      // It fails only if the subscription has gone with its connection.
      connection.call("events.unsubscribe", { subscription }).catch(() => undefined);
    };
    if (this.closed) this.detach();
  }
}

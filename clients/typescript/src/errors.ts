import type { Protocol } from "./protocol.generated";

/** The daemon's own kinds, then: the connection closed under a call, and there is no daemon. */
export type ErrorKind = Protocol["errorKind"] | "lost" | "unavailable";

export class DaemonError extends Error {
  constructor(
    readonly kind: ErrorKind,
    message: string,
    readonly data: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

export function isKind(error: unknown, ...kinds: ErrorKind[]): error is DaemonError {
  return error instanceof DaemonError && kinds.includes(error.kind);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

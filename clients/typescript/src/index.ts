export type * from "./protocol.generated";
export * from "./approvals";
export * from "./daemon";
export * from "./errors";
export * from "./printable";
export * from "./types";
export type { Subscription, Subscriber } from "./subscription";

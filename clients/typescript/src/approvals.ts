import { printable } from "./printable";
import type { Approval } from "./protocol.generated";
import type { ParamsOf } from "./types";

export interface ApprovalChoice {
  label: string;
  response: ParamsOf<"approvals.respond">;
}

/** On one line, so that it cannot pass for the words around it. */
const whole = (name: string) => printable(name).replace(/\r?\n/g, "\\n");

function how({ permission }: Approval): string {
  if (permission === "network") return "with the network";
  return permission === "commit"
    ? "with the right to commit in the checkout"
    : "outside the sandbox";
}

/** What follows "asks to". Show the whole `command` beside it. */
export function approvalWish(asked: Approval): string {
  if (asked.path) return `read ${whole(asked.path)} and all below it, for this call`;
  if (asked.host) {
    return `${asked.permission === "host" ? "let this reach" : "fetch this from"} ${whole(asked.host)}`;
  }
  if (asked.permission === "runner") return "do this, in its runner";
  if (asked.permission === "rule") return "make this call, which needs your consent each time";
  return `run this ${how(asked)}`;
}

function covered(asked: Approval, prefix?: string | null): string {
  if (asked.path) return `reading ${whole(asked.path)} and all below it`;
  if (asked.host) return `reaching ${whole(asked.host)}`;
  if (asked.permission === "runner") return "all that its runner asks";
  return `${prefix ? `commands that start with \`${whole(prefix)}\`` : "any command"} ${how(asked)}`;
}

/** The ways to say yes, the narrowest first. */
export function approvalChoices(asked: Approval): ApprovalChoice[] {
  const { approvalId, permission, prefix } = asked;
  const grant = (decision: "agent" | "project", prefix?: string | null): ApprovalChoice => ({
    label: `Allow for this ${decision}: ${covered(asked, prefix)}`,
    response: { approvalId, decision, prefix },
  });
  const choices: ApprovalChoice[] = [
    { label: "Allow once", response: { approvalId, decision: "once" } },
  ];
  if (permission === "rule") return choices;
  const takesPrefix = (permission === "network" || permission === "unsandboxed") && !asked.host;
  const isBroad = takesPrefix || permission === "runner";
  if (prefix || !isBroad) choices.push(grant("agent", prefix), grant("project", prefix));
  if (isBroad) choices.push(grant("agent"));
  return choices;
}

// Records and messages as plain text.
import { oneLine, printable, type AgentRecord, type ResultOf } from "@subagentd/client";

type Message = ResultOf<"agents.transcript">["messages"][number];

/** VS Code draws `$(name)` as an icon, and makes `[a](command:b)` in a notification a link. */
export function inert(text: string): string {
  return text.replace(/([$\]])\(/g, "$1\u200b(");
}

/** For a row or a tab, where a longer title would hide what follows it. */
export const SHORT = 22;

export const label = (text: string, limit?: number) => inert(oneLine(text, limit));

export const title = (agent: Pick<AgentRecord, "name" | "description">, limit = 50) =>
  label(agent.name ?? agent.description, limit);

export const count = (number: number, noun: string) =>
  `${number} ${noun}${number === 1 ? "" : "s"}`;

export function summary({ status, reason, landing, turnCount, usage }: AgentRecord): string {
  const parts = [
    reason ? `${status} (${reason})` : status,
    landing?.state === "queued" ? "in the merge queue" : landing?.state,
    count(turnCount, "turn"),
    usage.costUsd && `$${usage.costUsd.toFixed(2)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function details(record: AgentRecord): string {
  const { question, retry, check, error, landing, notes = [] } = record;
  const lines = [
    summary(record),
    record.partial && "This is no final answer.",
    question && `It asks: ${question.text}`,
    retry && `Next try at ${new Date(retry.at).toLocaleTimeString()}: ${retry.cause}`,
    typeof check?.passed === "boolean" &&
      `The check ${check.passed ? "passed" : "failed"}: ${check.command}`,
    error,
    landing?.reason,
    ...notes,
  ];
  return printable(lines.filter(Boolean).join("\n"));
}

export const prefixed = (prefix: string, text: string) =>
  prefix + printable(text).replaceAll("\n", `\n${prefix}`);

export function transcriptEntry(message: Message): string {
  if (message.role === "user") return `\n${prefixed("> ", message.content)}\n`;
  if (message.role === "toolResult") {
    return `  ${message.isError ? "✗" : "└"} ${oneLine(message.content, 120)}\n`;
  }
  const blocks = message.content.map((block) => {
    if (block.type === "text") return `${printable(block.text)}\n`;
    if (block.type !== "toolCall") return "";
    const { command, pattern, path, url, input } = block.arguments;
    const subject = command ?? pattern ?? path ?? url ?? input ?? block.arguments;
    const shown = typeof subject === "string" ? subject : JSON.stringify(subject);
    return `● ${oneLine(`${block.name} ${shown}`)}\n`;
  });
  return `\n${blocks.join("")}`;
}

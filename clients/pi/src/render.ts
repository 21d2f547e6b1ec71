// All that is drawn passes through `printable` or `oneLine`.
import type { ExtensionContext, MessageRenderer, Theme } from "@earendil-works/pi-coding-agent";
import { Box, Text } from "@earendil-works/pi-tui";
import { hasEnded, oneLine, printable, type AgentRecord } from "@subagentd/client";
import type { Agents } from "./agents";
import { textOf } from "./parent-session";

const WIDGET_AGENTS = 6;
const COLLAPSED_LINES = 8;

export function title({ id, name, type }: AgentRecord): string {
  return `${oneLine(type, 30)} ${oneLine(name ?? id, 30)}`;
}

export function agentLine(agent: AgentRecord, activity?: string): string {
  const { status, reason, toolUses, usage } = agent;
  const parts = [
    `${title(agent)}${agent.name ? ` (${agent.id})` : ""}`,
    oneLine(agent.description, 40),
    reason ? `${status} (${reason})` : activity ? `${status} ${oneLine(activity, 30)}` : status,
    toolUses && `${toolUses} ${toolUses === 1 ? "call" : "calls"}`,
    usage.costUsd && `$${usage.costUsd.toFixed(2)}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function showWidget(ctx: ExtensionContext, agents: Agents, connected: boolean): void {
  const needsPerson = ({ reason }: AgentRecord) =>
    +(reason === "approval" || reason === "question");
  const active = [...agents.records.values()].filter((agent) => !hasEnded(agent));
  if (!active.length) return ctx.ui.setWidget("subagents", undefined);
  active.sort((a, b) => needsPerson(b) - needsPerson(a));
  const { theme } = ctx.ui;
  const lines = active.slice(0, WIDGET_AGENTS).map((agent) => {
    const line = agentLine(agent, agents.activity.get(agent.id));
    return needsPerson(agent) ? theme.fg("warning", `? ${line}`) : `● ${line}`;
  });
  const state = connected ? "/agents" : "waiting for the daemon";
  const heading = theme.fg("accent", `Subagents: ${active.length} active`);
  ctx.ui.setWidget("subagents", [heading + theme.fg("dim", ` · ${state}`), ...lines]);
}

export function renderText(text: string, expanded: boolean, theme: Theme): Text {
  const lines = printable(text).split(/\r?\n/);
  const hidden = expanded ? 0 : lines.splice(COLLAPSED_LINES).length;
  if (hidden) lines.push(theme.fg("dim", `… ${hidden} more lines`));
  return new Text(lines.join("\n"), 0, 0);
}

export function renderCall(tool: string, subject: unknown, theme: Theme): Text {
  const text = typeof subject === "string" ? oneLine(subject) : "";
  return new Text(`${theme.fg("toolTitle", theme.bold(tool))} ${text}`, 0, 0);
}

export const renderNotice: MessageRenderer = ({ content }, { expanded }, theme) => {
  const box = new Box(1, 1, (line) => theme.bg("customMessageBg", line));
  box.addChild(renderText(textOf(content), expanded, theme));
  return box;
};

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { printable } from "@subagentd/client";

/** So that a model's lines cannot pass for the dialog's own. */
const BAR = "  │ ";
/** Pi's borders, hints and footer, and a little of the conversation. */
const OTHER_ROWS = 15;
const LEAST_ROWS = 2;

/**
 * A dialog's title around a model's text. Pi cuts off a dialog that is taller than the terminal,
 * options and all, so a long text goes whole into the conversation, which scrolls.
 */
export function dialogText(
  ctx: ExtensionContext,
  heading: string,
  text: string,
  after: string[] = [],
  options: string[] = [],
): string {
  const { columns = 80, rows = 24 } = process.stdout;
  const isTerminal = ctx.mode === "tui";
  const wrapped = (text: string) =>
    isTerminal
      ? wrapTextWithAnsi(text.replaceAll("\t", "   "), Math.max(columns - BAR.length - 4, 10))
      : text.split("\n");
  const lines = wrapped(printable(text).replaceAll("\r\n", "\n")).map((line) => BAR + line);
  const taken = [heading, ...after, ...options].flatMap(wrapped).length;
  const room = Math.max(rows - OTHER_ROWS - taken, LEAST_ROWS);
  if (isTerminal && lines.length > room) {
    // As `info`, the next notice would replace it.
    ctx.ui.notify([heading, ...lines].join("\n"), "warning");
    // The shorter the dialog, the more of the conversation shows.
    const hidden = lines.splice(1).length;
    lines.push(`… and ${hidden} more lines. Scroll up to read all of it.`);
  }
  return [heading, ...lines, ...after].join("\n");
}

// Notifications and dialogs. All that they show goes through `inert`.
import { messageOf, printable } from "@subagentd/client";
import * as vscode from "vscode";
import { Documents, field } from "./documents";
import { label } from "./text";

const LONGEST = 1000;
/** VS Code does not show a notification that is too tall for the window. */
const LONGEST_NOTICE = 400;
const SHOW_ALL = "Show All";

export const isCut = (text: string, limit = LONGEST) =>
  label(text, limit) !== label(text, 2 * limit);

let texts: Documents | undefined;

/** For `showText`. Unlike an untitled document, these close without asking to be saved. */
export function provideTexts(): vscode.Disposable {
  return (texts = new Documents("subagent-text", (uri) => field(uri, "text")));
}

export async function showText(name: string, text: string): Promise<void> {
  await texts?.show(name, { text: printable(text) });
}

async function notify(
  kind: "Information" | "Warning" | "Error",
  text: string,
  buttons: string[] = [],
): Promise<string | undefined> {
  const offered = isCut(text, LONGEST_NOTICE) ? [...buttons, SHOW_ALL] : buttons;
  const clicked = await vscode.window[`show${kind}Message`](
    label(text, LONGEST_NOTICE),
    ...offered,
  );
  if (clicked !== SHOW_ALL) return clicked;
  await showText("Message", text);
  return undefined;
}

export function inform(text: string, ...buttons: string[]): Thenable<string | undefined> {
  return notify("Information", text, buttons);
}

export function warn(text: string, ...buttons: string[]): Thenable<string | undefined> {
  return notify("Warning", text, buttons);
}

export function report(error: unknown): void {
  if (error instanceof vscode.CancellationError) return;
  void notify("Error", messageOf(error));
}

/** A dismissed dialog ends the command without a word. */
function answered<T>(answer: T | undefined): T {
  if (answer === undefined) throw new vscode.CancellationError();
  return answer;
}

export async function ask(prompt: string, { optional = false } = {}): Promise<string> {
  const options = { prompt: label(prompt, LONGEST), ignoreFocusOut: true };
  const typed = (await vscode.window.showInputBox(options))?.trim();
  return answered(optional ? typed : typed || undefined);
}

export async function choose<T>(
  placeHolder: string,
  values: readonly T[],
  describe: (value: T) => [name: string, description?: string],
): Promise<T> {
  const items = values.map((value) => {
    const [name, description = ""] = describe(value);
    return { label: label(name, LONGEST), description: label(description), value };
  });
  return answered(await vscode.window.showQuickPick(items, { placeHolder })).value;
}

export async function confirm(text: string, ...buttons: string[]): Promise<string> {
  const question = label(text, LONGEST);
  return answered(await vscode.window.showWarningMessage(question, { modal: true }, ...buttons));
}

export function withProgress<T>(text: string, work: Promise<T>): Thenable<T> {
  const options = { location: vscode.ProgressLocation.Notification, title: label(text) };
  return vscode.window.withProgress(options, () => work);
}

// Notifications and dialogs. All that they show goes through `inert`.
import { messageOf } from "@subagentd/client";
import * as vscode from "vscode";
import { label } from "./text";

const LONGEST = 1000;

export function inform(text: string, ...buttons: string[]): Thenable<string | undefined> {
  return vscode.window.showInformationMessage(label(text, LONGEST), ...buttons);
}

export function warn(text: string, ...buttons: string[]): Thenable<string | undefined> {
  return vscode.window.showWarningMessage(label(text, LONGEST), ...buttons);
}

export function report(error: unknown): void {
  if (error instanceof vscode.CancellationError) return;
  void vscode.window.showErrorMessage(label(messageOf(error), LONGEST));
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

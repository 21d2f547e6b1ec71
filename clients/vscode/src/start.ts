import { oneLine, type AgentRecord, type Daemon, type ParamsOf } from "@subagentd/client";
import * as vscode from "vscode";
import { ask, choose } from "./ui";

const PLACES: [string, string, Partial<ParamsOf<"agents.spawn">>][] = [
  ["In a worktree", "from HEAD, to review and merge", { isolation: "worktree" }],
  [
    "In a worktree, with my uncommitted changes",
    "as they are saved",
    { isolation: "worktree", includeUncommitted: true },
  ],
  ["In this folder", "it changes your files, and you can undo that", { isolation: "off" }],
];

export async function start(daemon: Daemon, { pickType = false } = {}): Promise<AgentRecord> {
  const editor = vscode.window.activeTextEditor;
  const folder = await folderOf(editor);
  const cwd = folder.uri.fsPath;
  const selection = editor && selected(editor);
  const type = pickType ? await chooseType(daemon, cwd) : undefined;
  const task = await ask(selection ? `The task, which gets ${selection.place}` : "The task");
  const [, , place] = await choose("Where does it work?", PLACES, ([name, how]) => [name, how]);
  const prompt = selection ? `${task}\n\n${selection.place}:\n${selection.fenced}` : task;
  const request = { ...place, cwd, type, prompt, description: oneLine(task, 80) };
  return daemon.spawn({ ...request, env: daemon.environment() });
}

async function folderOf(editor?: vscode.TextEditor): Promise<vscode.WorkspaceFolder> {
  const folders = vscode.workspace.workspaceFolders ?? [];
  const own = editor && vscode.workspace.getWorkspaceFolder(editor.document.uri);
  if (!folders[0]) throw new Error("Open a folder for the agent to work in.");
  if (own || folders.length === 1) return own ?? folders[0];
  return choose("In which folder?", folders, ({ name, uri }) => [name, uri.fsPath]);
}

async function chooseType(daemon: Daemon, cwd: string): Promise<string> {
  const { types } = await daemon.call("types.list", { cwd }, "always");
  const enabled = types.filter((type) => type.enabled);
  return (await choose("Agent type", enabled, (type) => [type.name, type.description])).name;
}

/** As it is in the editor, saved or not. */
function selected({ document, selection }: vscode.TextEditor) {
  if (selection.isEmpty) return undefined;
  const text = document.getText(selection).replace(/\r?\n$/, "");
  const first = selection.start.line + 1;
  const last = first + text.split("\n").length - 1;
  const path = vscode.workspace.asRelativePath(document.uri, false);
  const longestRun = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longestRun + 1);
  return {
    place: `${path}:${first}${last > first ? `-${last}` : ""}`,
    fenced: `${fence}${document.languageId}\n${text}\n${fence}`,
  };
}

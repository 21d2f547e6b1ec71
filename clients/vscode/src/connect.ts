import { delimiter, isAbsolute } from "node:path";
import { Daemon } from "@subagentd/client";
import * as vscode from "vscode";

/** The editor's own, which would outlive it in the daemon and mislead an agent's commands. */
const OF_THE_EDITOR = /^(VSCODE_|ELECTRON_)/;

export function connect(onConnection: (connected: boolean) => void): Daemon {
  // The setting's scope is `machine`, so VS Code ignores a workspace's value.
  const command =
    vscode.workspace.getConfiguration("subagent").get<string>("program") || "subagent";
  const variables = Object.entries(process.env).filter(([name]) => !OF_THE_EDITOR.test(name));
  const env = Object.fromEntries(variables);
  // The editor may have been started in the project, which a relative folder would then mean.
  env.PATH = env.PATH?.split(delimiter).filter(isAbsolute).join(delimiter);
  if (command.includes("/") && !isAbsolute(command)) {
    throw new Error("subagent.program must be a name on the PATH, or an absolute path.");
  }
  return new Daemon({ command, env, onConnection });
}

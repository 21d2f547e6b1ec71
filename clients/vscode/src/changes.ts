import { isDeepStrictEqual } from "node:util";
import type { AgentRecord, ChangedFile, ChangedFiles, Daemon } from "@subagentd/client";
import * as vscode from "vscode";
import { Documents, field } from "./documents";
import { label, SHORT, title } from "./text";
import { inform, warn } from "./ui";

type Side = "before" | "after";

const OMITTED = { binary: "binary", tooLarge: "too large", notFetched: "not fetched" };
const MODES: Record<string, string> = {
  "000000": "new",
  "100644": "plain",
  "100755": "executable",
  "120000": "symbolic link",
  "160000": "submodule",
};

/** An agent's changes in the diff editor, as they were when its review was last opened. */
export class Changes implements vscode.Disposable {
  private readonly snapshots = new Map<string, Promise<ChangedFiles>>();
  readonly documents = new Documents("subagent-change", async (uri) => {
    const agent = field(uri, "agent");
    const { files } = await (this.snapshots.get(agent) ?? this.fetch(agent));
    const file = files.find(({ path }) => path === field(uri, "path"));
    return file?.[field(uri, "side") as Side] ?? "";
  });

  constructor(private readonly daemon: Daemon) {}

  uri(agent: string, { path, oldPath }: ChangedFile, side: Side): vscode.Uri {
    const name = side === "before" ? (oldPath ?? path) : path;
    return this.documents.uri(name, { agent, path, side });
  }

  /** Gives the files that it shows. */
  async show(record: AgentRecord): Promise<ChangedFile[]> {
    const changes = await this.fetch(record.id);
    this.documents.reload(record.id);
    const unseen = notShown(changes);
    if (unseen) void warn(unseen);
    else if (!changes.files.length) void inform(`“${title(record)}” has no changes to review.`);
    const files = changes.files.filter(({ omitted }) => !omitted);
    const uri = (file: ChangedFile, side: Side) => this.uri(record.id, file, side);
    const [first] = files;
    if (first && files.length === 1) {
      const sides = [uri(first, "before"), uri(first, "after")];
      const name = `${label(first.path)} · ${title(record, SHORT)}`;
      // Or else a file such as an SVG opens in a viewer, which shows none of its text.
      await vscode.commands.executeCommand("vscode.diff", ...sides, name, { override: true });
    } else if (first) {
      const rows = files.map((file) => [
        uri(file, "after"),
        ...(["before", "after"] as const).map((side) =>
          typeof file[side] === "string" ? uri(file, side) : undefined,
        ),
      ]);
      await vscode.commands.executeCommand("vscode.changes", title(record), rows);
    }
    return files;
  }

  /** Whether a review was opened, and no longer shows what a merge would land. */
  async isStale(id: string): Promise<boolean> {
    const shown = await this.snapshots.get(id);
    if (!shown) return false;
    return !isDeepStrictEqual(
      shown.files,
      (await this.daemon.call("agents.changes", { id })).files,
    );
  }

  dispose(): void {
    this.documents.dispose();
  }

  private fetch(id: string): Promise<ChangedFiles> {
    const changes = this.daemon.call("agents.changes", { id });
    this.snapshots.set(id, changes);
    changes.catch(() => this.snapshots.delete(id));
    return changes;
  }
}

/** What a reviewer must know, and the diff editor cannot show. */
function notShown({ files, truncated, unsure = [], leftOut = [] }: ChangedFiles): string {
  const listed = (heading: string, names: string[]) =>
    names.length ? [`${heading}: ${names.join(", ")}.`] : [];
  return [
    ...(truncated ? [`Only the first ${files.length} files are shown.`] : []),
    ...listed("Changed, but not shown", [
      ...files.flatMap(({ path, omitted }) => (omitted ? `${path} (${OMITTED[omitted]})` : [])),
      ...leftOut,
    ]),
    ...listed(
      "The mode changed",
      files.flatMap(({ path, modes }) =>
        modes?.length ? `${path} (${modes.map((mode) => MODES[mode] ?? mode).join(" → ")})` : [],
      ),
    ),
    ...listed("Someone else may have changed", unsure),
  ].join(" ");
}

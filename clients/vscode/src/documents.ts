import * as vscode from "vscode";

/** The read-only documents of one scheme. A URI's query says what it shows, and its path names it. */
export class Documents implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  private readonly registration: vscode.Disposable;

  constructor(
    readonly scheme: string,
    provideTextDocumentContent: (uri: vscode.Uri) => string | Promise<string>,
  ) {
    this.registration = vscode.Disposable.from(
      vscode.workspace.registerTextDocumentContentProvider(scheme, {
        onDidChange: this.changed.event,
        provideTextDocumentContent,
      }),
      // VS Code ignores a change that comes after it took a document's text and before it is open.
      vscode.workspace.onDidOpenTextDocument(({ uri }) => {
        if (uri.scheme === scheme) this.changed.fire(uri);
      }),
    );
  }

  uri(path: string, query: Record<string, string>): vscode.Uri {
    const search = new URLSearchParams(query).toString();
    return vscode.Uri.from({ scheme: this.scheme, path: `/${path}`, query: search });
  }

  /** The suffix selects plain text, whatever the name ends in. */
  async show(name: string, query: Record<string, string>): Promise<void> {
    const uri = this.uri(`${name.replace(/[/\\]/g, " ")}.subagent`, query);
    await vscode.window.showTextDocument(uri, { preview: false });
  }

  reload(agent: string): void {
    for (const { uri } of vscode.workspace.textDocuments) {
      if (uri.scheme === this.scheme && field(uri, "agent") === agent) this.changed.fire(uri);
    }
  }

  dispose(): void {
    this.registration.dispose();
  }
}

export function field(uri: vscode.Uri, name: string): string {
  return uri.scheme.startsWith("subagent-") ? (new URLSearchParams(uri.query).get(name) ?? "") : "";
}

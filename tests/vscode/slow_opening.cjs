// Prints what a document shows if its text changes while it opens. A real editor meets that order
// only by chance, so this stands in for one.
const { readFileSync } = require("node:fs");

const uri = { scheme: "subagent-test", query: "agent=a" };
const textDocuments = [];
const onOpen = [];
let provider, shown;

class EventEmitter {
  fire() {
    if (textDocuments.length) shown = provider.provideTextDocumentContent(uri);
  }
}
const workspace = {
  textDocuments,
  registerTextDocumentContentProvider: (_scheme, given) => (provider = given),
  onDidOpenTextDocument: (listener) => onOpen.push(listener),
};
const vscode = { EventEmitter, Disposable: { from() {} }, workspace };
const loaded = {};
new Function("require", "module", readFileSync(0, "utf8"))(() => vscode, loaded);

let text = "old";
const documents = new loaded.exports.Documents(uri.scheme, () => text);
shown = provider.provideTextDocumentContent(uri);
text = "new";
documents.reload("a");
textDocuments.push({ uri });
for (const listener of onOpen) listener({ uri });
console.log(shown);

import { build } from "esbuild";

await build({
  entryPoints: ["src/index.ts"],
  outfile: "dist/subagentd.js",
  bundle: true,
  platform: "node",
  format: "esm",
  // Pi supplies these.
  external: ["@earendil-works/*", "typebox"],
  // The JSON-RPC library is CommonJS.
  banner: {
    js: 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);',
  },
});

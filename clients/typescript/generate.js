// Reads the OpenRPC document on stdin, and prints its types.
import { json } from "node:stream/consumers";
import { compile } from "json-schema-to-typescript";

const { methods, components, "x-events": events } = await json(process.stdin);
const object = (entries) => ({
  type: "object",
  properties: Object.fromEntries(entries),
  required: entries.map(([name]) => name),
});
const signature = ({ params, result }) =>
  object([
    [
      "params",
      {
        ...object(params.map(({ name, schema }) => [name, schema])),
        required: params.filter(({ required }) => required).map(({ name }) => name),
      },
    ],
    ["result", result.schema],
  ]);

// An empty schema allows any value, and a bare `object` any keys.
const explicit = (key, value) => {
  if (value?.type === "object" && !value.properties) return { additionalProperties: true, ...value };
  const isEmpty = value?.constructor === Object && !Object.keys(value).length;
  return isEmpty && key !== "properties" && key !== "default" ? { tsType: "unknown" } : value;
};
const root = object([
  ["methods", object(methods.map((method) => [method.name, signature(method)]))],
  ["events", object(Object.entries(events))],
  ["errorKind", { enum: Object.keys(components.errors) }],
  ["envelope", { $ref: "#/components/schemas/Event" }],
]);
const schema = JSON.parse(JSON.stringify({ ...root, components }), explicit);
const bannerComment = "// Generated from the OpenRPC document by `make`.";
process.stdout.write(await compile(schema, "Protocol", { additionalProperties: false, bannerComment }));

// Usage: notes.ts PROGRAM legacy|auto|REVISION. Uses the notes example over stdio, and reports as one line of JSON.

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { identity } from "./tour.ts";

const [command = "", mode = "legacy"] = process.argv.slice(2);
const client = new Client(identity, {
  capabilities: { elicitation: {} },
  versionNegotiation: { mode: mode === "legacy" || mode === "auto" ? mode : { pin: mode } },
});
const asked: string[] = [];
client.setRequestHandler("elicitation/create", ({ params }) => {
  asked.push(params.message);
  return { action: "accept", content: { sure: true } };
});
await client.connect(new StdioClientTransport({ command, args: ["stdio"] }));

const textOf = (part: object | undefined) => (part && "text" in part ? part.text : null);
const call = (name: string, args: Record<string, unknown>) => client.callTool({ name, arguments: args });
const report = {
  version: client.getNegotiatedProtocolVersion(),
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  added: (await call("add", { text: "héllo" })).structuredContent,
  read: textOf((await client.readResource({ uri: "notes://1" })).contents[0]),
  deleted: textOf((await call("delete", { id: 1 })).content[0]),
  cleared: textOf((await call("clear", {})).content[0]),
  asked,
};
console.log(JSON.stringify(report));
await client.close();

// Calls `echo` at the URL in the first argument, and fails unless it answers.
import assert from "node:assert/strict";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const client = new Client({ name: "smoke", version: "1.0.0" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2] ?? "")));
const echo = (await client.listTools()).tools.find((tool) => tool.name === "echo");
// The built-in server and server-everything name its one argument differently.
const [argument = ""] = echo?.inputSchema.required ?? [];
const result = await client.callTool({ name: "echo", arguments: { [argument]: "hello" } });
assert.ok(!result.isError);
assert.match(JSON.stringify(result.content), /hello/);
await client.close();

// Uses a server with the official client, once in each era, and prints a report as JSON.
//
// client.ts URL CALLS [--sign-in] [--key AUTHORIZATION], where CALLS is a JSON array of `{name, arguments}`.

import { parseArgs } from "node:util";

import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import type { CallToolRequest, VersionNegotiationMode } from "@modelcontextprotocol/client";

import { SignIn } from "./sign-in.ts";

const { values: options, positionals } = parseArgs({
  options: { "sign-in": { type: "boolean" }, key: { type: "string" } },
  allowPositionals: true,
});
const url = new URL(positionals[0] ?? "");
const calls = JSON.parse(positionals[1] ?? "") as CallToolRequest["params"][];

async function connect(mode: VersionNegotiationMode, authProvider?: SignIn): Promise<Client> {
  const client = new Client(
    { name: "e2e", version: "1" },
    { capabilities: { sampling: {}, elicitation: { form: {} } }, versionNegotiation: { mode } },
  );
  client.setRequestHandler("sampling/createMessage", () => ({
    model: "none",
    role: "assistant",
    content: { type: "text", text: "sampled by the client" },
  }));
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));

  const requestInit = options.key ? { headers: { Authorization: options.key } } : {};
  const transport = new StreamableHTTPClientTransport(url, { authProvider, requestInit });
  try {
    await client.connect(transport);
    return client;
  } catch (error) {
    if (!(error instanceof UnauthorizedError) || !authProvider?.callback || authProvider.tokens()) throw error;
    await transport.finishAuth(authProvider.callback);
    return connect(mode, authProvider);
  }
}

async function use(mode: VersionNegotiationMode) {
  const client = await connect(mode, options["sign-in"] ? new SignIn() : undefined);
  // The client learns a tool's headers and output schema from the list.
  await client.listTools();
  const results = [];
  for (const call of calls) {
    let progress = 0;
    const { content, isError } = await client
      .callTool(call, { onprogress: () => progress++ })
      .catch((error: unknown) => ({ content: [{ type: "text" as const, text: String(error) }], isError: true }));
    const text = content.map((block) => (block.type === "text" ? block.text : "")).join("\n");
    results.push({ text, isError: isError ?? false, progress });
  }
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const report = { version: client.getNegotiatedProtocolVersion(), server: client.getServerVersion()?.name };
  await client.close();
  return { ...report, tools, results };
}

console.log(JSON.stringify([await use("legacy"), await use({ pin: "2026-07-28" })]));

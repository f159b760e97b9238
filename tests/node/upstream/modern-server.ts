// A server on the official SDK that refuses every revision before 2026-07-28.
//
// modern-server.ts [http | https PEM], where the file holds a key and its certificate. The default is stdio.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import type { AddressInfo } from "node:net";

import { toNodeHandler } from "@modelcontextprotocol/node";
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import type { CallToolResult } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

function text(value: string): CallToolResult {
  return { content: [{ type: "text", text: value }] };
}

let wasCancelled = false;
let word = "";

function build(): McpServer {
  const capabilities = { logging: {}, tools: { listChanged: true }, resources: { subscribe: true } };
  const server = new McpServer({ name: "modern-only", version: "1" }, { capabilities });

  const located = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) });
  server.registerTool("locate", { inputSchema: located }, async ({ region }, { mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    if (progressToken !== undefined) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 1 } });
    }
    return text(`in ${region}`);
  });

  const named = z.object({ name: z.string() });
  server.registerTool("greet", { inputSchema: z.object({}) }, (_, { mcpReq }) => {
    const answer = acceptedContent(mcpReq.inputResponses, "who", named);
    if (answer) return text(`Hello, ${answer.name}`);
    return inputRequired({ inputRequests: { who: inputRequired.elicit({ message: "Who?", requestedSchema: named }) } });
  });
  
  server.registerTool("sample", { inputSchema: z.object({}) }, (_, { mcpReq }) => {
    if (mcpReq.inputResponses) return text(JSON.stringify(mcpReq.inputResponses));
    const messages = [{ role: "user", content: { type: "text", text: "Hello?" } } as const];
    const model = inputRequired.createMessage({ messages, maxTokens: 9 });
    return inputRequired({ inputRequests: { model, roots: inputRequired.listRoots() } });
  });
  server.registerTool("log", { inputSchema: z.object({}) }, async (_, { mcpReq }) => {
    await mcpReq.log("info", "Working.");
    return text("Done.");
  });
  server.registerTool("change", { inputSchema: z.object({}) }, async () => {
    if (handler) {
      handler.notify.toolsChanged();
      handler.notify.resourceUpdated("test://note");
    } else {
      server.sendToolListChanged();
      await server.server.sendResourceUpdated({ uri: "test://note" });
    }
    return text("Done.");
  });
  server.registerTool("swap", { inputSchema: z.object({ next: z.string() }) }, ({ next }) => {
    const last = word;
    word = next;
    return text(last);
  });
  server.registerTool("slow", { inputSchema: z.object({}) }, async (_, { mcpReq }) => {
    wasCancelled = false;
    const aborted = once(mcpReq.signal, "abort");
    await mcpReq.notify({ method: "notifications/progress", params: { progressToken: mcpReq._meta?.progressToken ?? 0, progress: 1 } });
    await aborted;
    wasCancelled = true;
    return text("Stopped.");
  });
  server.registerTool("was_cancelled", { inputSchema: z.object({}) }, () => text(wasCancelled ? "yes" : "no"));
  return server;
}

const [scheme, pemFile] = process.argv.slice(2);
const handler = scheme === undefined ? undefined : createMcpHandler(build, { legacy: "reject" });
if (handler === undefined) {
  serveStdio(build, { legacy: "reject" });
} else {
  const listener = toNodeHandler(handler);
  const pem = pemFile && readFileSync(pemFile);
  const server = pem ? https.createServer({ key: pem, cert: pem }, listener) : http.createServer(listener);
  server.listen(0, "127.0.0.1", () => {
    console.log(`serving ${scheme}://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`);
  });
}

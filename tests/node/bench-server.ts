// The benchmark's fixtures (tests/bench/src/fixtures.rs) on the official TypeScript SDK.
//
// The SDK makes a server for each request. The low-level `Server` lets the tools and their
// schemas be built once, where `McpServer` would register every tool again each time.

import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import type { CallToolResult, ServerContext, Tool } from "@modelcontextprotocol/server";
import { z } from "zod";

interface Fixture {
  definition: Tool;
  call(input: unknown, context: ServerContext): CallToolResult | Promise<CallToolResult>;
}

function tool<Input>(
  name: string,
  description: string,
  schema: z.ZodType<Input>,
  run: (input: Input, context: ServerContext) => CallToolResult | Promise<CallToolResult>,
): Fixture {
  const inputSchema = z.toJSONSchema(schema, { io: "input" }) as Tool["inputSchema"];
  return {
    definition: { name, description, inputSchema },
    call: (input, context) => run(schema.parse(input), context),
  };
}

function text(value: string): CallToolResult {
  return { content: [{ type: "text", text: value }] };
}

const echo = tool("echo", "Returns the text.", z.object({ text: z.string() }), (input) => text(input.text));

const countdown = tool(
  "countdown",
  "Reports progress for each step.",
  z.object({ steps: z.uint32(), delay_ms: z.uint32() }),
  async ({ steps, delay_ms }, { mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    for (let progress = 1; progress <= steps; progress++) {
      if (delay_ms > 0) await sleep(delay_ms);
      if (progressToken === undefined) continue;
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: steps } });
    }
    return text("Done.");
  },
);

const records = tool("records", "Returns generated records.", z.object({ count: z.uint32() }), ({ count }) => {
  const structuredContent = {
    records: Array.from({ length: count }, (_, id) => ({
      id,
      name: `Record number ${id}`,
      score: id + 0.25,
      active: id % 2 === 0,
      tags: ["sample", "generated"],
    })),
  };
  return { ...text(JSON.stringify(structuredContent)), structuredContent };
});

function generated(count: number): Fixture[] {
  const search = z.object({
    query: z.string().describe("The words to look for."),
    limit: z.uint32().optional().describe("The most results to return."),
  });
  return Array.from({ length: count }, (_, n) => {
    const name = `search_${String(n).padStart(4, "0")}`;
    return tool(name, `Searches collection ${n} and returns the best matches.`, search, ({ query }) => text(query));
  });
}

const { values: options } = parseArgs({
  options: { listen: { type: "string", default: "127.0.0.1:8080" }, tools: { type: "string" } },
});
const fixtures = options.tools === undefined ? [echo, countdown, records] : generated(Number(options.tools));
const byName = new Map(fixtures.map((fixture) => [fixture.definition.name, fixture]));
const tools = fixtures.map((fixture) => fixture.definition);

const handler = createMcpHandler(() => {
  const server = new Server({ name: "bench", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => ({ tools }));
  server.setRequestHandler("tools/call", ({ params }, context) => {
    const fixture = byName.get(params.name);
    if (!fixture) throw new Error(`There is no tool named ${params.name}.`);
    return fixture.call(params.arguments, context);
  });
  return server;
});

const { hostname, port } = new URL(`http://${options.listen}`);
createServer({ noDelay: true }, toNodeHandler(handler)).listen(Number(port), hostname);

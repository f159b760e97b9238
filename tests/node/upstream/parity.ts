// Tries each feature of a server with the official client, in each of its modes, and prints what worked as JSON.
//
// parity.ts TARGET PLAN. TARGET is a URL, or a command as a JSON array.

import { setTimeout as sleep } from "node:timers/promises";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import type { VersionNegotiationMode } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

/** A call, and the text that its result holds if the feature works. */
interface Step {
  name: string;
  arguments?: Record<string, unknown>;
  expect?: string;
}

interface Plan {
  root?: string;
  uri?: string;
  elicitation?: Step;
  sampling?: Step;
  roots?: Step;
  
  logs?: Step;
  progress?: Step;
  updates?: Step;
  listChanges?: Step;
  /** The first call leaves what the second finds. */
  state?: [Step, Step];
  /** The first call is aborted, and the second finds that it was. */
  cancellation?: [Step, Step];
}

const [target = "", planText = ""] = process.argv.slice(2);
const plan = JSON.parse(planText) as Plan;

/** A feature that does not work must be given up at some time. */
async function soon(holds: () => boolean | Promise<boolean>): Promise<boolean> {
  for (const end = Date.now() + 8000; Date.now() < end; await sleep(20)) {
    if (await holds()) return true;
  }
  return false;
}

function transport() {
  if (target.startsWith("http")) return new StreamableHTTPClientTransport(new URL(target));
  const [command = "", ...args] = JSON.parse(target) as string[];
  return new StdioClientTransport({ command, args, stderr: "ignore", env: { FASTMCP_CHECK_FOR_UPDATES: "off" } });
}

async function use(mode: VersionNegotiationMode): Promise<{ tools: string[]; works: string[] }> {
  const capabilities = { sampling: {}, elicitation: { form: {}, url: {} }, roots: { listChanged: true } };
  const client = new Client({ name: "parity", version: "1" }, { capabilities, versionNegotiation: { mode } });
  const content = { type: "text", text: "sampled by the client" } as const;
  client.setRequestHandler("sampling/createMessage", () => ({ model: "none", role: "assistant", content }));
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
  client.setRequestHandler("roots/list", () => ({ roots: [{ uri: plan.root ?? "file:///from-the-client" }] }));
  const heard = new Set<string>();
  client.setNotificationHandler("notifications/message", () => void heard.add("logs"));
  client.setNotificationHandler("notifications/resources/updated", () => void heard.add("updates"));
  client.setNotificationHandler("notifications/tools/list_changed", () => void heard.add("listChanges"));
  try {
    await client.connect(transport());
  } catch {
    await client.close();
    return { tools: [], works: [] };
  }

  const isModern = client.getNegotiatedProtocolVersion() === "2026-07-28";
  const meta = isModern ? { "io.modelcontextprotocol/logLevel": "debug" } : {};
  const call = async ({ name, arguments: given = {}, expect = "" }: Step, options = {}) => {
    const result = await client.callTool({ name, arguments: given, _meta: meta }, options).catch(() => undefined);
    return result !== undefined && result.isError !== true && JSON.stringify(result.content).includes(expect);
  };
  const hears = async (what: string, step: Step, prepare: () => Promise<unknown>) => {
    if (!(await prepare().then(() => true, () => false))) return false;
    heard.delete(what);
    return (await call(step)) && soon(() => heard.has(what));
  };

  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const uri = plan.uri ?? "";
  const trials = {
    elicitation: call,
    sampling: call,
    // A server that asks outside a call applies the answer in its own time.
    roots: (step: Step) => (target.startsWith("http") ? call(step) : soon(() => call(step))),
    
    logs: (step: Step) => hears("logs", step, async () => isModern || client.setLoggingLevel("debug")),
    progress: async (step: Step) => (await call(step, { onprogress: () => heard.add("progress") })) && heard.has("progress"),
    updates: (step: Step) =>
      hears("updates", step, () => (isModern ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }))),
    listChanges: (step: Step) => hears("listChanges", step, async () => isModern && client.listen({ toolsListChanged: true })),
  };
  const works = [];
  for (const [feature, trial] of Object.entries(trials)) {
    const step = plan[feature as keyof typeof trials];
    if (step && (await trial(step))) works.push(feature);
  }
  if (plan.state && (await call(plan.state[0])) && (await call(plan.state[1]))) works.push("state");
  if (plan.cancellation) {
    const [[slow, check], abort] = [plan.cancellation, new AbortController()];
    await call(slow, { signal: abort.signal, onprogress: () => abort.abort() });
    if (await soon(() => call(check))) works.push("cancellation");
  }
  await client.close();
  return { tools, works };
}

console.log(JSON.stringify({ legacy: await use("legacy"), auto: await use("auto"), pinned: await use({ pin: "2026-07-28" }) }));
process.exit();

// Usage: desktop.ts CONFIG. Runs the one server of a desktop client's config over stdio, and prints what `whoami` says.

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport, type StdioServerParameters } from "@modelcontextprotocol/client/stdio";

import { identity } from "./tour.ts";

const config = JSON.parse(process.argv[2] ?? "") as { mcpServers: Record<string, StdioServerParameters> };
const [server] = Object.values(config.mcpServers);
if (!server) throw new Error("the config names no server");

const client = new Client(identity);
// From here, npx finds the installed package.
await client.connect(new StdioClientTransport({ ...server, cwd: import.meta.dirname }));
console.log(JSON.stringify((await client.callTool({ name: "whoami", arguments: {} })).content));
await client.close();

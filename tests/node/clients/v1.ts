// Usage: v1.ts URL

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { identity, requestInit, tour } from "./tour.ts";

const transport = new StreamableHTTPClientTransport(new URL(process.argv[2] ?? ""), { requestInit });
const client = new Client(identity);
await client.connect(transport);
await tour(
  {
    listTools: () => client.listTools(),
    call: (name, args, onprogress) => client.callTool({ name, arguments: args }, undefined, { onprogress }),
  },
  transport.protocolVersion,
);
await client.close();

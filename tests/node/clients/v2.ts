// Usage: v2.ts URL legacy|auto|REVISION

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

import { identity, requestInit, tour } from "./tour.ts";

const [url = "", mode = "legacy"] = process.argv.slice(2);
const client = new Client(identity, {
  versionNegotiation: { mode: mode === "legacy" || mode === "auto" ? mode : { pin: mode } },
});
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
await tour(
  {
    listTools: () => client.listTools(),
    call: (name, args, onprogress) => client.callTool({ name, arguments: args }, { onprogress }),
  },
  client.getNegotiatedProtocolVersion(),
);
await client.close();

// Usage: browser.ts URL PAGE...
// From each page in headless Chromium: reads the card, and calls a tool with and without $AUTHORIZATION.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

const [url = "", ...pages] = process.argv.slice(2);
const candidates = (process.env.PATH ?? "")
  .split(delimiter)
  .flatMap((directory) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(directory, name)));

/** Runs in the page, so it can use nothing else of this file. */
async function inPage({ endpoint, authorization }: { endpoint: string; authorization: string }) {
  const call = (headers: Record<string, string>) =>
    fetch(endpoint, {
      method: "POST",
      headers: {
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "echo",
        "Mcp-Param-Region": "north",
        ...headers,
      },
      body: JSON.stringify({
        jsonrpc: "2.0",
        id: 1,
        method: "tools/call",
        params: {
          name: "echo",
          arguments: { text: "from a page" },
          _meta: {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": { name: "page", version: "1" },
            "io.modelcontextprotocol/clientCapabilities": {},
          },
        },
      }),
    });
  const card = await fetch(`${endpoint}/server-card`);
  const again = await fetch(card.url, { headers: { "If-None-Match": card.headers.get("ETag") ?? "" } });
  return {
    card: await card.json(),
    revalidation: again.status,
    reply: await call({ Authorization: authorization }).then(
      (response) => response.json(),
      () => "blocked",
    ),
    challenge: await call({}).then(
      (response) => response.headers.get("WWW-Authenticate"),
      () => "blocked",
    ),
  };
}

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? candidates.find((path) => existsSync(path)),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*",
  ],
});
try {
  const reports = pages.map(async (address) => {
    const page = await browser.newPage();
    await page.goto(address);
    return page.evaluate(inPage, { endpoint: url, authorization: process.env.AUTHORIZATION ?? "" });
  });
  console.log(JSON.stringify(await Promise.all(reports)));
} finally {
  await browser.close();
}

// Usage: sign-in.ts URL legacy|auto
// Knows only the endpoint, signs in wherever its 401 leads, and calls whoami.

import assert from "node:assert/strict";

import {
  Client,
  type OAuthClientProvider,
  type OAuthDiscoveryState,
  type StoredOAuthClientInformation,
  type StoredOAuthTokens,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";

import { identity, textOf } from "./tour.ts";

const [url = "", mode] = process.argv.slice(2);
// Never visited: the code is read from the redirect to it.
const redirectUrl = "http://127.0.0.1/callback";

const kept: {
  client?: StoredOAuthClientInformation;
  tokens?: StoredOAuthTokens;
  discovery?: OAuthDiscoveryState;
  verifier?: string;
  signInPage?: URL;
} = {};

const authProvider: OAuthClientProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  codeVerifier: () => kept.verifier ?? "",
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  redirectToAuthorization: (page) => void (kept.signInPage = page),
};

/** Follows redirects with their cookies, as the user's browser would. */
async function visit(page: URL, cookies: string[] = []): Promise<URLSearchParams> {
  if (page.href.startsWith(redirectUrl)) return page.searchParams;
  const response = await fetch(page, { redirect: "manual", headers: { cookie: cookies.join("; ") } });
  const location = response.headers.get("location");
  assert.ok(location, await response.text());
  const fresh = response.headers.getSetCookie().map((cookie) => cookie.replace(/;.*/, ""));
  return visit(new URL(location, page), [...fresh, ...cookies]);
}

const newClient = () => new Client(identity, { versionNegotiation: { mode: mode === "auto" ? "auto" : "legacy" } });
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const refused = newTransport();
const failure: unknown = await newClient().connect(refused).catch((error: unknown) => error);
assert.ok(kept.signInPage, `no sign-in began: ${String(failure)}`);
await refused.finishAuth(await visit(kept.signInPage));

const client = newClient();
await client.connect(newTransport());
const whoami = textOf(await client.callTool({ name: "whoami", arguments: {} }));
console.log(JSON.stringify({ whoami, token: kept.tokens?.access_token }));
await client.close();

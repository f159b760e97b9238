// Runs server-everything on a free loopback port, over HTTP or with the argument `sse` over HTTP+SSE. By itself it
// listens on every interface.

import { Server } from "node:http";
import { type AddressInfo, Server as TcpServer } from "node:net";

const [path, transport] = process.argv[2] === "sse" ? ["sse", "sse"] : ["mcp", "streamableHttp"];

Server.prototype.listen = function (this: Server) {
  TcpServer.prototype.listen.call(this, { host: "127.0.0.1", port: 0 }, () => {
    console.log(`serving http://127.0.0.1:${(this.address() as AddressInfo).port}/${path}`);
  });
  return this;
};

await import(import.meta.resolve(`@modelcontextprotocol/server-everything/dist/transports/${transport}.js`));

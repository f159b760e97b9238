# From the root of the repository:
#   docker build -f bin/deploy/Dockerfile --build-arg MCP_EDGE_COMMIT="$(git rev-parse HEAD)" -t mcp-edge .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
# The build context has no .git, so /health learns the commit from this.
ARG MCP_EDGE_COMMIT
RUN cargo build --release --locked

# It has the C library and the certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/mcp-edge /usr/local/bin/mcp-edge
# With it the default address is 0.0.0.0:8080, also when arguments replace those below.
ENV MCP_EDGE_CONTAINER=1
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/mcp-edge"]
CMD ["--listen", "0.0.0.0:8080", "--admin-listen", "0.0.0.0:9090", "--log-format", "json"]

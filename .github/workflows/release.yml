name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: PyO3/maturin-action@v1
        env:
          MCP_EDGE_COMMIT: ${{ github.sha }}
        with:
          args: --release --out dist
          rust-toolchain: "1.100"
          manylinux: "2_28"
          docker-options: -e MCP_EDGE_COMMIT
      - name: Install the wheel, and check what it serves
        run: |
          python3 -m venv clean
          clean/bin/pip install dist/*.whl
          clean/bin/mcp-edge &
          clean/bin/mcp-edge check http://127.0.0.1:8080/mcp --commit "$GITHUB_SHA" --wait 30s
          kill "$!"
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --repo "$GITHUB_REPOSITORY" --draft --verify-tag
        env:
          GH_TOKEN: ${{ github.token }}

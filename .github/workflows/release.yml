name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, name: linux-x86_64, features: "cuda,wgpu" }
          - { os: ubuntu-22.04-arm, name: linux-aarch64, features: wgpu }
          - { os: macos-14, name: macos-aarch64, features: wgpu }
          - { os: windows-2022, name: windows-x86_64, features: wgpu }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - name: Build the binary
        run: |
          cargo build --locked --release --package prm-train --features ${{ matrix.features }}
          mkdir dist && cd target/release
          tar czf ../../dist/prm-${{ matrix.name }}.tar.gz prm${{ runner.os == 'Windows' && '.exe' || '' }}
      - name: Build the wheel
        run: |
          pip install maturin
          maturin build --locked --release --manifest-path python/Cargo.toml --features ${{ matrix.features }} --out dist
      - name: Score with the wheel
        run: |
          pip install dist/*.whl
          fixtures=crates/prm-train/tests/fixtures
          prm score --device cpu --model $fixtures/llama --input $fixtures/solutions.jsonl
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes *
        env:
          GH_TOKEN: ${{ github.token }}

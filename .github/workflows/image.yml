name: Image

# pull_request, never pull_request_target: a fork's run gets no secrets and a token that cannot write.
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix:
        flavour: [cpu, cuda, cu126]
    env:
      FLAVOUR: ${{ matrix.flavour }}
    steps:
      - name: Make room for the CUDA wheels
        if: matrix.flavour != 'cpu'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Name the image as `invoke build` does
        id: name
        run: |
          pip install --constraint docker/requirements.lock .
          tag=$(python -c 'import os; from spotfit.image.context import *; print(content_tag(context_files(), {"FLAVOUR": os.environ["FLAVOUR"]}))')
          echo "tag=$tag" >>"$GITHUB_OUTPUT"
          echo "repository=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/spotfit" >>"$GITHUB_OUTPUT"
      - uses: docker/setup-buildx-action@v3
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: docker/Dockerfile
          platforms: linux/amd64
          build-args: FLAVOUR=${{ matrix.flavour }}
          tags: spotfit:${{ steps.name.outputs.tag }}
          load: true
          cache-from: type=gha,scope=${{ matrix.flavour }}
          cache-to: type=gha,scope=${{ matrix.flavour }},ignore-error=true
      - name: Show its size
        run: docker images spotfit
      - name: Run the demo inside the image
        if: matrix.flavour == 'cpu'
        run: |
          spotfit train --recipe demo --on local
          test -f runs/demo/model/model_index.json
      - uses: docker/login-action@v3
        if: github.event_name == 'push'
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - name: Push
        if: github.event_name == 'push'
        env:
          TAG: ${{ steps.name.outputs.tag }}
          REPOSITORY: ${{ steps.name.outputs.repository }}
        run: |
          for tag in "$TAG" "$FLAVOUR-$GITHUB_REF_NAME"; do
            docker tag "spotfit:$TAG" "$REPOSITORY:$tag"
            docker push "$REPOSITORY:$tag"
          done

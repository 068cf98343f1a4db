name: Release

# Push a tag such as v1.2.0. The Image workflow publishes the images for the same tag.
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build the source archive, and the wheel from it
        run: pipx run build
      - name: Check that the wheel installs, and is the tag's version
        run: |
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install dist/*.whl
          cd "$RUNNER_TEMP"
          test "$(user/bin/spotfit --version)" = "Spotfit ${GITHUB_REF_NAME#v}"
          user/bin/spotfit init
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --repo "$GITHUB_REPOSITORY"

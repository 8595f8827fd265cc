name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "__version__ = \"$version\"" proxy/__init__.py
          for chart in deploy/helm/tokenmend deploy/helm/tokenmend/charts/tokenmend-sidecar; do
            grep -Fx "version: $version" "$chart/Chart.yaml"
            grep -Fx "appVersion: $version" "$chart/Chart.yaml"
          done
      # The browser test needs a network namespace.
      - run: sudo make lint test test-downloads PYTHON="$(command -v python)"
      - run: pipx run build
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  image-and-charts:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          push: true
      - uses: azure/setup-helm@v4
      - name: Publish the charts, with this image as their default
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          library=deploy/helm/tokenmend/charts/tokenmend-sidecar
          sed -i "s#^  repository: \"\"#  repository: $IMAGE#" "$library/values.yaml"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for chart in "$library" deploy/helm/tokenmend; do
            helm package "$chart" --destination charts
            helm push "charts/$(basename "$chart")-$VERSION.tgz" "oci://$IMAGE/charts"
          done

  wheel:
    needs: image-and-charts
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - name: Make the GitHub release
        env:
          GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
      - uses: pypa/gh-action-pypi-publish@release/v1

# docker build --tag REGISTRY/tokenmend:VERSION .
ARG BASE=python:3.14-slim

FROM $BASE AS build
WORKDIR /src
COPY setup.cfg pyproject.toml MANIFEST.in README.md LICENSE deploy/requirements.lock ./
COPY proxy proxy
# pip compiles the bytecode here, which a read-only root could not cache later.
RUN python -m venv --without-pip /opt/tokenmend \
 && python -m pip --python /opt/tokenmend/bin/python install --no-cache-dir --require-hashes -r requirements.lock \
 && python -m pip --python /opt/tokenmend/bin/python install --no-cache-dir --no-deps .

FROM $BASE
LABEL org.opencontainers.image.title=tokenmend org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/tokenmend /opt/tokenmend
# HOME holds the Hugging Face cache, for a tokenizer that is downloaded.
ENV PATH=/opt/tokenmend/bin:$PATH HOME=/tmp TOKENMEND_LISTEN=0.0.0.0:8000
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["tokenmend"]
CMD ["serve"]

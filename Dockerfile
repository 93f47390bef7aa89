ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY syncer syncer
COPY extender extender
COPY rebalancer rebalancer
COPY hostfit hostfit
RUN python -m venv --without-pip /opt/hostfit
RUN python -m pip --python /opt/hostfit/bin/python install --no-cache-dir --no-compile --constraint constraints.txt .
# Only the demo's sandbox needs these.
RUN python -m pip --python /opt/hostfit/bin/python uninstall --yes py-rattler trustme
# A second, unused copy of the Kubernetes client, and a fifth of the whole.
RUN rm -r /opt/hostfit/lib/python*/site-packages/kubernetes/aio
# Compiles the modules that `serve` loads, and not the rest: the root file system will be read-only.
RUN /opt/hostfit/bin/python -I -c "import hostfit.cli, hostfit.service"

FROM ${BASE}
COPY --from=build /opt/hostfit /opt/hostfit
ENV PATH=/opt/hostfit/bin:$PATH
USER 65532:65532
ENTRYPOINT ["hostfit"]
CMD ["serve"]

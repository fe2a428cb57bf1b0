# From the project's root: docker build -f deploy/Dockerfile -t wakeful .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=postgres
COPY . /src
RUN python3 -m venv /opt/wakeful \
    && /opt/wakeful/bin/pip install --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]" \
    && /opt/wakeful/bin/pip uninstall --yes pip

FROM ${BASE}
ARG UID=1000
RUN useradd --uid "${UID}" --create-home wakeful \
    && install -d -o wakeful -g wakeful /data /data/work \
    && install -d -o wakeful -g wakeful -m 700 /data/state
COPY --from=build /opt/wakeful /opt/wakeful
ENV PATH=/opt/wakeful/bin:/usr/local/bin:/usr/bin:/bin \
    WAKEFUL_HOME=/data \
    XDG_CACHE_HOME=/data/state/cache \
    WAKEFUL_LISTEN=0.0.0.0:8750
USER ${UID}
VOLUME /data
EXPOSE 8750
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s CMD ["python3", "-IS", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8750); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["wakeful"]
CMD ["serve"]

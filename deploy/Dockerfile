# The controller, or with `--target edge` the edge agent. Build it from the repository's root. BASE is Debian 12.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates libseccomp2 python3 tini \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /var/lib/reach reach \
 && install -d -o reach -g reach -m 700 /var/lib/reach
ENV PATH=/opt/reach/bin:${PATH}
WORKDIR /etc/reach

# pip reads these arguments as its variables. They stay out of the finished images.
FROM runtime AS source
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /opt/reach
COPY . /source

FROM source AS edge-packages
ARG PIP_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source/edge_agent

FROM runtime AS edge
COPY --from=edge-packages /opt/reach /opt/reach
USER 10001:10001
ENTRYPOINT ["tini", "--", "reach-edge"]
CMD ["run"]

FROM source AS controller-packages
ARG PIP_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
ARG EXTRAS=kubernetes,mysql,postgres,redis,s3
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
 && install -m 644 /source/deploy/supervise.py /opt/reach

FROM runtime AS controller
COPY --from=controller-packages /opt/reach /opt/reach
USER 10001:10001
ENTRYPOINT ["tini", "--", "python3", "-I", "/opt/reach/supervise.py", "reach"]
CMD ["serve", "--json"]

# A user's Python packages. BASE is a built-in image, with any Debian packages. The context's pip.conf and certificates
# stay in the first stage, so the image holds no index credentials. The builder finds that stage by its label, and deletes it.
ARG BASE
FROM ${BASE} AS packages
ARG BUILD_ID
LABEL reachd.temporary=${BUILD_ID}
COPY . /context
RUN python3 -m venv --system-site-packages /opt/packages \
 && PIP_CONFIG_FILE=/context/pip.conf /opt/packages/bin/pip install --no-cache-dir -r /context/requirements.txt

FROM ${BASE}
COPY --from=packages /opt/packages /opt/packages
ENV PATH=/opt/packages/bin:${PATH} MPLBACKEND=Agg

# Python with its whole standard library, and bash. BASE is Debian 13 or 12.
ARG BASE
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      python3-full python3-examples python3-pip python-is-python3 bash ca-certificates netbase procps tzdata \
 && apt-get clean && rm -rf /var/lib/apt/lists/*
# The root is read-only in a sandbox, so pip installs for the user, and there is no system to break.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

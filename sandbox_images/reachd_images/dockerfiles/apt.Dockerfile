# A user's Debian packages. BASE is a built-in image, and the builder has checked each name in PACKAGES.
ARG BASE
FROM ${BASE}
ARG PACKAGES
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      -o APT::Cmd::Pattern-Only=true ${PACKAGES} \
 && apt-get clean && rm -rf /var/lib/apt/lists/*

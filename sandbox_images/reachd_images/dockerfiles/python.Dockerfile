# Python with its whole standard library, bash, and common locales. BASE is Debian 13 or 12.
# The locales are taken from Debian's compiled ones, which would be 230 MB if all were installed.
ARG BASE
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      python3-full python3-examples python3-pip python-is-python3 bash ca-certificates netbase procps tzdata \
 && mkdir -m 777 /tmp/locales && cd /tmp/locales && apt-get download locales-all && dpkg -x *.deb . \
 && for name in en_US en_GB de_DE es_ES fr_FR it_IT ja_JP ko_KR nl_NL pl_PL pt_BR ru_RU tr_TR zh_CN zh_TW; do \
      localedef --replace --add-to-archive usr/lib/locale/$name.utf8 || exit; done \
 && cd / && apt-get clean && rm -rf /tmp/locales /var/lib/apt/lists/*
# The root is read-only in a sandbox, so pip installs for the user, and there is no system to break.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

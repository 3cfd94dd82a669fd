# computerd as a container's entrypoint. `computer image BASE` builds it, or in a checkout:
#   docker build -t computerd .
#
# /usr/local/bin/computerd is one file that needs nothing from the image around it, so any other
# image takes it with:
#   COPY --from=computerd /usr/local/bin/computerd /usr/local/bin/computerd
#   ENTRYPOINT ["/usr/local/bin/computerd"]

ARG BASE=debian:12-slim
# Debian 12 or later, or a relative whose python3 is 3.11 or later. Given this, BASE may be any image.
ARG TOOLCHAIN=${BASE}

FROM ${TOOLCHAIN} AS toolchain
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates gcc libc6-dev libfuse3-dev pkg-config python3-dev python3-pip
COPY computerd/computerd/image/requirements.txt /build/
# Debug information doubles the time that pyfuse3 takes to compile, and would be stripped.
RUN CFLAGS="-O2 -g0" /usr/bin/python3 -m pip install --no-cache-dir --target /build/packages \
        --requirement /build/requirements.txt

FROM toolchain AS build
COPY protocol/computer_protocol /build/packages/computer_protocol
COPY computerd/computerd /build/packages/computerd
RUN mv /build/packages/computerd/image /build/image \
    && /usr/bin/python3 /build/image/pack.py /build/packages /build/computerd \
    && mkdir -p /build/root && mkdir -m 777 /build/root/workspace /build/root/workspace-home

FROM ${BASE}
COPY --from=build /build/computerd /usr/local/bin/computerd
# The folders are open to all, so that any user can run. They are copied, as BASE may have no shell.
COPY --from=build /build/root/ /
ENV LANG=${LANG:-C.UTF-8}
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s CMD ["/usr/local/bin/computerd", "health"]
ENTRYPOINT ["/usr/local/bin/computerd"]

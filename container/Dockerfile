# From the top of the checkout: docker build -f container/Dockerfile -t rocetap .
FROM debian:bookworm-slim AS build
# For `rocetap --version`.
ARG ROCETAP_COMMIT=unknown
WORKDIR /src
COPY . .
RUN bash -euc 'source scripts/deps.sh; need_build_tools; need_packages dpkg-dev; scripts/build-deb --out /package'

FROM debian:bookworm-slim
# The package makes tokens, which in an image would be known to everyone who has it.
# The state goes to root, since an engine gives no other user the capabilities that capturing takes.
RUN --mount=from=build,source=/package,target=/package \
    apt-get update -q \
    && apt-get install -qy --no-install-recommends /package/rocetap_*.deb curl \
    && rm -r /var/lib/apt/lists/* /etc/rocetap/token /etc/rocetap/read-token \
    && chown root:root /var/lib/rocetap
ENV STATE_DIRECTORY=/var/lib/rocetap
ENTRYPOINT ["rocetap"]
CMD ["run", "--config", "/etc/rocetap/rocetap.toml"]

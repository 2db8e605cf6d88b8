FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --all-features --path crates/app --root /built

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home prism
COPY --from=build /built/bin/prism /usr/local/bin/prism
# A number, so that Kubernetes can tell that it isn't root.
USER 10001:10001
# Mount prism.yaml here, with any ABI files beside it.
WORKDIR /etc/prism
ENV PRISM_API_LISTEN=0.0.0.0:3000
EXPOSE 3000
HEALTHCHECK --interval=10s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:3000/health"]
ENTRYPOINT ["prism"]
CMD ["run"]

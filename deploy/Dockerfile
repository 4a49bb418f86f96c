# From the repository's root:  docker build -f deploy/Dockerfile -t belfry .

# Any image with Rust 1.95, a C compiler and static glibc 2.34 or later. Older ones cannot resolve
# host names without shared libraries.
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Naming the target keeps the static flag away from procedural macros, which cannot take it.
RUN target="$(rustc --print host-tuple)" \
 && RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo build --release --locked --target "$target" --package belfry-cli \
 && install -D "target/$target/release/belfry" /out/usr/local/bin/belfry \
 && mkdir -p /writable/data /writable/secrets/metrics /writable/tmp \
 && rm -r target

FROM scratch
COPY --from=build /out/ /
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=65534:65534 /writable/ /
USER 65534:65534
ENV BELFRY_RESP=0.0.0.0:6379 \
    BELFRY_GRPC=0.0.0.0:7379 \
    BELFRY_HTTP=0.0.0.0:8379 \
    BELFRY_DATA_DIR=/data
EXPOSE 6379 7379 8379 9379 16379 26379
ENTRYPOINT ["/usr/local/bin/belfry"]
CMD ["serve"]

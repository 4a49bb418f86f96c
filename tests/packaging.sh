#!/usr/bin/env bash
# Installs the committed tree as a user would, outside the checkout: from a git URL, and from the
# packages that `cargo package` makes. Each install must run `belfry dev` and deliver a message, and
# a new crate that depends on belfry-client must run the README's example.
#
# With --quick it builds nothing, and checks only what is packaged.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; wait; rm -rf "$work"' EXIT
cd "$work"

git clone -q "$checkout" source
cargo package -q --manifest-path source/Cargo.toml --workspace --no-verify --target-dir packaged
# Until the packages are on a registry, they find each other through a patch.
echo '[patch.crates-io]' >patch.toml
for archive in packaged/package/*.crate; do
  name=$(basename "${archive%-*}")
  mkdir -p "packages/$name"
  tar -xzf "$archive" -C "packages/$name" --strip-components 1
  echo "$name = { path = '$work/packages/$name' }" >>patch.toml
done
# crates/proto reaches proto/ through a symlink, which must be packaged as the files themselves.
diff -r source/proto packages/belfry-proto/proto
sed -n '/^```rust$/,/^```$/{//!p}' source/README.md >example.rs
grep -v '^//!' source/crates/client/examples/hello.rs | sed '1{/^$/d}' | diff - example.rs
[[ ${1:-} == --quick ]] && exit

# With one cheap profile and one target directory, the four builds share their dependencies.
export CARGO_TARGET_DIR=$work/target
cat >profile.toml <<'TOML'
[profile.dev]
debug = false
package."*".opt-level = 0
TOML
cargo() { command cargo "$@" --quiet --config "$work/profile.toml"; }

wait_for() {
  for _ in {1..600}; do
    grep -qs "$1" "$2" && return
    sleep 0.1
  done
  cat "$2" >&2
  return 1
}

# Tries the install in the folder $1, and a new crate with $2 as its belfry-client dependency.
# Further arguments go to cargo.
try_out() {
  local root=$1 dependency=$2 port=$((12000 + RANDOM % 17000)) dev subscriber
  local first=127.0.0.1:$((port + 1000)) last=127.0.0.1:$((port + 1002))
  shift 2
  cargo new "$root/app"
  printf '%s\n' "belfry-client = { $dependency }" 'tokio = { version = "1", features = ["full"] }' \
    >>"$root/app/Cargo.toml"
  cp example.rs "$root/app/src/main.rs"
  cargo build --manifest-path "$root/app/Cargo.toml" "$@"

  "$root/bin/belfry" dev --port "$port" >"$root/dev.log" 2>&1 &
  dev=$!
  wait_for 'belfry is ready' "$root/dev.log"
  timeout 60 "$root/bin/belfry" sub news --count 1 --node "$last" >"$root/heard" 2>"$root/sub.log" &
  subscriber=$!
  wait_for subscribed "$root/sub.log"
  timeout 60 target/debug/app "$first" | diff - <(echo 'hello reached 1 subscriber(s)')
  wait "$subscriber"
  diff "$root/heard" <(echo 'news: hello')
  kill "$dev"
  wait "$dev"
  echo "$root: ok"
}

cargo install --debug --locked --root from-git --git "file://$work/source" belfry-cli
try_out from-git "git = 'file://$work/source'"

rm -rf source/crates/proto source/proto
cargo install --debug --root from-packages --path packages/belfry-cli --config "$work/patch.toml"
try_out from-packages "version = '*'" --config "$work/patch.toml"

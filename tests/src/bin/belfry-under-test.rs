//! The `belfry` command again: cargo builds only a package's own binaries for its tests.

fn main() -> std::process::ExitCode {
    belfry_cli::main()
}

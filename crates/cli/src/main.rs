fn main() -> std::process::ExitCode {
    belfry_cli::main()
}

//! The `snugfit` command.

fn main() -> std::process::ExitCode {
    snugfit::main()
}

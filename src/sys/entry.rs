//! The C entry point. Rust's own would read /proc/self/maps on every start, and would leave
//! SIGPIPE ignored for the command to inherit.

// SAFETY: nothing else in the program defines `main`.
#[unsafe(no_mangle)]
extern "C" fn main() -> libc::c_int {
    agent_exec::cli::main().into()
}

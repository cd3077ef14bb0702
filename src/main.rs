//! A security sidecar for A2A agents. Each module imports only from those listed after it.

mod cli;

mod server;

mod proxy;

mod observe;

mod store;

mod check;

mod rewrite;

mod tls;

mod config;

mod a2a;

mod refusal;

#[cfg(test)]
mod testing;

/// glibc's allocator keeps the memory of a flood long after it has passed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}

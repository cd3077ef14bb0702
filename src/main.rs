#![forbid(unsafe_code)]

/// glibc's allocator keeps the memory of a flood long after it has passed.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    a2a_guard::cli::main()
}

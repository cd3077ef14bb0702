//! A security sidecar for A2A agents. Each module imports only from those listed after it.
//!
//! The library exists for the binary, the benchmarks and the fuzz targets. It promises no API.

#![forbid(unsafe_code)]
// The printing macros write a line in pieces, and panic when the reader has gone.
#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

#[doc(hidden)]
pub mod cli;

mod server;

mod pipeline;

#[doc(hidden)]
pub mod http;

#[doc(hidden)]
pub mod capacity;

mod observe;

mod store;

#[doc(hidden)]
pub mod check;

#[doc(hidden)]
pub mod rewrite;

mod tls;

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod a2a;

#[doc(hidden)]
pub mod refusal;

#[cfg(test)]
mod testing;

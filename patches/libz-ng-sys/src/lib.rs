//! Plain zlib under zlib-ng's crate name, so that the build needs no cmake.

pub use libz_sys::*;

//! The store that several guards share.

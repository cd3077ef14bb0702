//! `a2a-guard audit`

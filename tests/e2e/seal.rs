//! `a2a-guard seal`

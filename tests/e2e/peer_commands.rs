//! `a2a-guard peer`

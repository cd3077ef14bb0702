//! End-to-end tests: the real binary, on free ports, before a mock agent.

mod harness;

mod audit_commands;
mod doctor;
mod jwt;
mod peer_commands;
mod reload;
mod seal;
mod shared_store;
mod smoke;
mod tls;

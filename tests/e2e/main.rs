//! End-to-end tests: the real binary, on free ports, before a mock agent.

mod harness;

mod abandoned_sends;
mod abuse;
mod agent_health;
mod audit_commands;
mod audit_details;
mod calls;
mod card;
mod card_paths;
mod clients;
mod demo;
mod doctor;
mod doors;
mod endpoints;
mod forwarding;
mod jwt;
mod observing;
mod ownership;
mod peer_commands;
mod permissions;
mod rates;
mod redaction;
mod released;
mod reload;
mod request_limits;
mod screening;
mod seal;
mod settings;
mod shared_store;
mod smoke;
mod starting_and_stopping;
mod task_lists;
mod tls;
mod tokens;

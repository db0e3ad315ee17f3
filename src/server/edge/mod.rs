//! The top layer: where bytes from the network become requests, and where a node protects itself.
//!
//! A call passes these in order. The `listener` takes its connection and shakes hands. The `gate` decides
//! on the call before its body is read. One of three gRPC services decodes it: `clients`, `peers` or
//! `admin`. For a client's request, `intake` then reserves memory from the `budget` and hands it to
//! routing. Beside those, `web` shows probes and people what `health` finds.
//!
//! Whatever a client sends, it holds only a bounded share of the node's memory and connections. The edge
//! keeps nothing that outlasts a connection, and leaves the meaning of a request to the ledger.

mod admin;
mod arrival;
mod budget;
mod clients;
mod connection;
mod footprint;
mod gate;
mod health;
mod intake;
mod listener;
mod peers;
mod ports;
mod services;
mod strangers;
mod tls;
mod usage;
mod web;

pub(crate) use admin::AdminService;
pub(crate) use budget::Budget;
pub(crate) use health::Health;
pub(crate) use intake::Intake;
pub(crate) use peers::PeerService;
pub(crate) use ports::Ports;
pub(crate) use services::Services;

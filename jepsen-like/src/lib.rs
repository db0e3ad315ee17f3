//! What the chaos harness and the simulation have in common.
//!
//! Both start clients (`actors`) that work on a cluster while it is being broken. Each client writes down
//! every call that it makes and how that ended, and the nodes' logs add who led and what they stored. That
//! is a `history`. The `checkers` then read it alone, and object to whatever a correct cluster could not
//! have done. Nothing here makes a fault, or knows whether the cluster is real.

#![allow(missing_docs)]

pub mod actors;
pub mod checkers;
pub mod history;
pub mod report;

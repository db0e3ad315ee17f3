//! Runs one SQL query across replicas. DataFusion plans and computes, and Allot decides who reads what.
//!
//! A [`Query`] gives a `TableProvider` for each table that `allot-sql serve` replicas hold. Every read of
//! such a table is a scan, so each row group counts once, whoever dies. [`RunOnReplicas`] is an optimizer
//! rule that moves more of the plan to the replicas. It changes only the speed.
//!
//! ```no_run
//! # use std::sync::Arc;
//! use allot_sql::{Query, QueryOptions, RunOnReplicas};
//! use allot_sql::datafusion::{execution::SessionStateBuilder, prelude::SessionContext};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = allot_client::Client::connect(["127.0.0.1:7400"]).await?;
//! let state = SessionStateBuilder::new().with_default_features();
//! let state = state.with_physical_optimizer_rule(Arc::new(RunOnReplicas::default()));
//! let context = SessionContext::new_with_state(state.build());
//!
//! let mut query = Query::start(&client, QueryOptions::new(["lineitem"])).await?;
//! context.register_table("lineitem", query.table("lineitem").await?)?;
//! context.sql("select avg(l_quantity) from lineitem").await?.show().await?;
//! query.finish().await;
//! # Ok(())
//! # }
//! ```

#![allow(missing_docs, reason = "most of what is public is so only for the command")]

mod batches;
mod bounds;
mod errors;
mod flight;
mod hive;
mod plan;
mod query;
mod replica;
mod roster;
mod scans;
mod spool;
mod wire;

/// The version that this crate is built on.
pub use datafusion;
pub use plan::RunOnReplicas;
pub use query::{Query, QueryOptions};

/// What the `allot-sql` command and its tests need beyond the library. It is not an API.
#[doc(hidden)]
pub mod internal {
    pub use crate::errors::in_words;
    pub use crate::flight::{Link, Transport};
    pub use crate::query::{Extras, LOCAL_REPLICA};
    pub use crate::replica::{Server, Settings};
    pub use crate::roster::{Card, Roster};
    pub use crate::scans::QueryName;
    pub use crate::wire::{Describe, Health, Join, Run};
}

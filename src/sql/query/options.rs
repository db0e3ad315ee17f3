//! What a query is started with.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use allot_data::Scratch;

use crate::flight::Transport;
use crate::roster::Card;

/// Which tables a [`Query`](crate::Query) reads, and which replicas it needs.
#[derive(Clone)]
pub struct QueryOptions {
    pub(super) tables: BTreeSet<String>,
    pub(super) id: Option<String>,
    pub(super) text: String,
    pub(super) replicas: Option<usize>,
    pub(super) wait: Duration,
    pub(super) task_bytes: Option<u64>,
    pub(super) buffer_bytes: usize,
    pub(super) transport: Transport,
    pub(super) extras: Extras,
}

/// What only the command sets.
#[derive(Clone, Default)]
pub struct Extras {
    /// That of the [replica in this process](super::LOCAL_REPLICA), which is in no roster.
    pub local_replica: Option<Card>,
    pub scratch: Scratch,
    /// Whether the coordinator is in this process. An earlier run is then dead, and its files may be others.
    pub is_alone: bool,
}

impl QueryOptions {
    /// It needs every replica that serves one of these tables.
    pub fn new(tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            tables: tables.into_iter().map(Into::into).collect(),
            id: None,
            text: String::new(),
            replicas: None,
            wait: Duration::from_secs(10),
            task_bytes: None,
            buffer_bytes: 64 << 20,
            transport: Transport::default(),
            extras: Extras::default(),
        }
    }

    /// Lets another initiator take the query over, and a repeat read only what is new.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Its SQL. While it runs, a query with the same id and another text is refused.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// It needs this many replicas, and no more. Files that only [the others](crate::Query::left_out) hold
    /// are then not in the answer.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// How long it waits for a replica that it needs, before it fails. 10 s by default.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Cuts tasks of about this size. By default it is from 4 to 128 MiB, by the size of the table.
    pub fn task_bytes(self, bytes: u64) -> Self {
        Self { task_bytes: Some(bytes), ..self }
    }

    /// The memory for partial results that have arrived. More go to files in `TMPDIR`. 64 MiB by default.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// Calls the replicas over mutual TLS, with the `ca.crt`, `tls.crt` and `tls.key` in this folder.
    pub fn tls_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.transport.tls_dir = Some(dir.into());
        self
    }

    /// Without TLS, allows replicas off loopback. They are refused by default.
    pub fn insecure(mut self, insecure: bool) -> Self {
        self.transport.insecure = insecure;
        self
    }

    #[doc(hidden)]
    pub fn extras(self, extras: Extras) -> Self {
        Self { extras, ..self }
    }
}

impl fmt::Debug for QueryOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tables, id, .. } = self;
        f.debug_struct("QueryOptions")
            .field("tables", tables)
            .field("id", id)
            .finish_non_exhaustive()
    }
}

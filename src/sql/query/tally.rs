//! What each replica has read, for `EXPLAIN ANALYZE`. Only what counts towards the answer is in it.

use std::collections::BTreeMap;
use std::fmt;

use bytesize::ByteSize;
use parking_lot::Mutex;

use crate::wire::Partial;

/// By replica. None stands for all that an earlier run has read.
#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<Option<String>, Share>>);

#[derive(Default)]
struct Share {
    tasks: u64,
    row_groups: u64,
    rows: u64,
    bytes: u64,
    sent_bytes: u64,
}

impl Tally {
    pub(super) fn count(
        &self,
        replica: Option<&str>,
        row_groups: u64,
        partial: &Partial,
        sent_bytes: u64,
    ) {
        let mut shares = self.0.lock();
        let share = shares.entry(replica.map(String::from)).or_default();
        share.tasks += 1;
        share.row_groups += row_groups;
        share.rows += partial.rows_read;
        share.bytes += partial.bytes_read;
        share.sent_bytes += sent_bytes;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (replica, Share { tasks, row_groups, rows, bytes, sent_bytes }) in &*self.0.lock() {
            match replica {
                Some(name) => write!(f, ", read by {name:?}")?,
                None => write!(f, ", read by earlier runs")?,
            }
            let [bytes, sent] = [*bytes, *sent_bytes].map(ByteSize);
            write!(
                f,
                ": [tasks={tasks}, row_groups={row_groups}, rows={rows}, bytes={bytes}, sent={sent}]"
            )?;
        }
        Ok(())
    }
}

//! Large writes that fill the log, and leave nothing in the ledger.

use std::time::Duration;

use allot_client::{Client, Error, ScanOptions};

const SPEC_BYTES: usize = 64 << 10;

/// Starts a scan with the largest spec, which stalls and is dropped at once.
pub async fn write(client: &Client) -> Result<(), Error> {
    let moment = Duration::from_millis(1);
    let options = ScanOptions::new(1).stall_timeout(moment).retention(moment);
    let id = fastrand::u64(..).to_string();
    client.start_scan(&id, options.spec(incompressible(SPEC_BYTES))).await.map(drop)
}

pub fn incompressible(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

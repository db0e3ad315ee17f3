//! Keeps the results of tasks that are too large for a commit.
//!
//! Such a result stays on the replica, and the commit carries only a key, with which the initiator
//! fetches it. It is dropped after a fetch that says it is the last, or once no commit can name it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allot_client::{Client, Error, Scan, ScanState};
use parking_lot::Mutex;
use prost::Message;

use crate::scans::find;
use crate::spool::{Room, Spool};
use crate::wire::{Fetch, Outcome, Partial};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Shelves {
    pub room: Room,
    /// By key, each with the number of the scan in which it was read.
    held: Mutex<HashMap<String, (u64, Arc<Spool>)>>,
}

impl Shelves {
    pub fn new(room: Room) -> Self {
        Self { room, held: Mutex::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.held.lock().values().map(|(_, spool)| spool.bytes()).sum()
    }

    /// Returns its key, which no later process gives to another result.
    pub fn put(&self, scan: u64, spool: Spool) -> String {
        let key = uuid::Uuid::new_v4().simple().to_string();
        self.held.lock().insert(key.clone(), (scan, spool.into()));
        key
    }

    pub fn fetch(&self, request: &Fetch) -> Option<Arc<Spool>> {
        let mut held = self.held.lock();
        let entry = if request.is_last {
            held.remove(&request.key)
        } else {
            held.get(&request.key).cloned()
        };
        entry.map(|(_, spool)| spool)
    }

    /// Returns when none of the results of this scan is left. Those that resume it may inherit some.
    pub async fn clear_in_time(&self, client: &Client, scan: &Scan) {
        let (mut pause, mut checked) = (FIRST_PAUSE, 0);
        while self.held.lock().values().any(|(number, _)| *number == scan.number()) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            if let Ok(Some(keys)) = keys_in_use(client, scan.id(), &mut checked).await {
                self.held
                    .lock()
                    .retain(|key, (number, _)| *number != scan.number() || keys.contains(key));
            }
        }
    }
}

/// None unless there is news since the scan numbered `checked`.
async fn keys_in_use(
    client: &Client,
    id: &str,
    checked: &mut u64,
) -> Result<Option<HashSet<String>>, Error> {
    let mut keys = HashSet::new();
    let Some(present) = find(client, id).await? else { return Ok(Some(keys)) };
    if present.number() == *checked || present.report().await?.summary.state != ScanState::Done {
        return Ok(None);
    }
    let mut commits = present.commits();
    while let Some(commit) = commits.next().await? {
        if let Ok(Partial { outcome: Some(Outcome::Held(key)), .. }) =
            Partial::decode(&*commit.output)
        {
            keys.insert(key);
        }
    }
    *checked = present.number();
    Ok(Some(keys))
}

//! Turns the ledger in a backup file into the first state of a new cluster.
//!
//! The old cluster went on after the backup was taken, and may have granted and committed more. So
//! no lease or unfinished scan in the file can be trusted to be current, and all are ended. Tokens
//! continue above a floor that the caller chooses to lie past any that the old cluster gave out.

use allot_proto::v1;

use crate::Ledger;
use crate::scan::Exit;

impl Ledger {
    /// Ends all that was under way, since its clients went on after the backup. Done scans, quotas
    /// and limits stay, and a move that had begun is abandoned. Later tokens lie above the floor.
    pub fn refound(&mut self, token_floor: u64) -> v1::Restored {
        let unfinished = self.scans.all().filter(|scan| !scan.state.has_ended());
        let unfinished: Vec<_> = unfinished.map(|scan| scan.number).collect();
        for &number in &unfinished {
            let why = "it was under way in the backup that this cluster was restored from. \
                       Resume it, or close it and run it again";
            self.in_scan(number, |scan, context| scan.fail(why.into(), context));
        }
        for lease in self.leases.ids().collect::<Vec<_>>() {
            self.end_lease(lease, Exit::Farewell);
        }
        self.tokens.last = self.tokens.last.max(token_floor);
        self.retired_nodes.clear();
        // The new cluster's terms start again, and its stamps must not be set against the old one's.
        self.clock.0.term = 0;
        v1::Restored {
            failed_scans: unfinished.len() as u64,
            abandoned_moves: self.holds.abandoned_moves(),
            token_floor: self.tokens.last,
        }
    }
}

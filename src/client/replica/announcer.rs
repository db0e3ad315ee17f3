//! *Announces* a replica's parts to the ledger, page by page.
//!
//! Replicas mostly have the same parts, and each page goes through the log of every coordinator. So a
//! replica with a long list looks between its pages at what the scan knows already, and names those
//! parts by number. The ledger checks that the numbers stand for the very parts that are meant.

use std::time::Duration;

use allot_proto::v1::{self, operation, outcome, read, read_reply};
use tokio::time::{Instant, timeout_at};

use super::Shared;
use super::listing::{Listing, Page};
use crate::error::extract;
use crate::link::check_size;
use crate::session::{Done, LeaseId};
use crate::{Error, ErrorKind, Result};

/// Only a page keeps a scan that has its least number of replicas from going on without this one. So the
/// next page waits no longer than this for a look, whose answer then serves a later page.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// How much of a part's name an error shows.
const SHOWN_CHARS: usize = 200;

pub(super) struct Announced {
    /// That under which all pages were accepted.
    pub lease: LeaseId,
    /// For each position in the announcement, which of the replica's parts is there.
    pub order: Vec<u32>,
}

pub(super) async fn announce(shared: &Shared, rejoin: bool) -> Result<Announced> {
    loop {
        match announce_pages(shared, rejoin).await {
            Err(error) if lost_lease(&error) => {}
            announced => return announced,
        }
    }
}

/// Whatever an unanswered request did was undone when its lease ended.
pub(super) fn lost_lease(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::LeaseExpired | ErrorKind::OutcomeUnknown)
}

async fn announce_pages(shared: &Shared, rejoin: bool) -> Result<Announced> {
    let Shared { scan, options, .. } = shared;
    let mut listing = Listing::new(&shared.parts, &options.name);
    let (mut lease, mut order, mut looking) = (None, Vec::new(), None);
    loop {
        let deadline = Instant::now() + LONGEST_PAUSE;
        while let Some(cursor) = listing.wants_a_look() {
            let answer = looking.get_or_insert_with(|| Box::pin(look(shared, cursor)));
            let Ok(known) = timeout_at(deadline, answer).await else { break };
            listing.learn(known);
            looking = None;
        }
        let Page { indexes, numbers, more } = listing.next_page();
        let parts = indexes.iter().map(|&index| &shared.parts[index as usize]);
        let mut page = v1::Announce {
            scan: scan.number(),
            replica: options.name.clone(),
            names: options.names.to_request().into(),
            offset: order.len() as u32,
            parts: Vec::new(),
            rejoin,
            more,
        };
        let sent = if let Some((runs, digest)) = numbers {
            let known =
                v1::AnnounceKnown { page: Some(page), runs, digest: digest.to_vec().into() };
            match scan.client.session.submit(lease, operation::Kind::AnnounceKnown(known)).await {
                Err(error) if error.kind() == ErrorKind::WrongState || error.is_unknown_kind() => {
                    listing.take_back(indexes);
                    continue;
                }
                sent => sent,
            }
        } else {
            page.parts.extend(parts.cloned());
            send_in_full(shared, lease, page).await
        };
        let done = sent.inspect_err(|error| {
            // There is nothing to leave, and the name may be another `Replica`'s in this client.
            if order.is_empty() && !lost_lease(error) {
                shared.left.cancel();
            }
        })?;
        let extra_parts = extract!(outcome::Kind::Announced, done.outcome)?.extra_parts;
        if extra_parts > 0 {
            let scan = scan.id();
            tracing::warn!(
                scan,
                extra_parts,
                "joined after the plan was made, with data that it omits"
            );
        }
        order.extend(indexes);
        if !more {
            return Ok(Announced { lease: done.lease, order });
        }
        lease = Some(done.lease);
    }
}

/// It is empty if the cluster is too old to say, or the scan is gone. The next page finds that out.
async fn look(shared: &Shared, cursor: u32) -> v1::KnownPartPage {
    let list = v1::ListKnownParts { scan: shared.scan.number(), cursor };
    match shared.scan.client.link.read(read::Kind::ListKnownParts(list)).await {
        Ok(read_reply::Kind::KnownParts(page)) => page,
        _ => v1::KnownPartPage::default(),
    }
}

async fn send_in_full(shared: &Shared, lease: Option<LeaseId>, page: v1::Announce) -> Result<Done> {
    let client = &shared.scan.client;
    // A page has a part at least, so only a part alone can make it too large.
    if let ([part], Err(error)) = (&page.parts[..], check_size(&page)) {
        let (name, ranges) =
            (String::from_iter(part.name.chars().take(SHOWN_CHARS)), part.ranges.len());
        let why = format!(
            "part {name:?} is too large to announce, with {ranges} ranges: {error}. Join ranges that lie close together"
        );
        return Err(Error::new(error.kind(), why));
    }
    if let Some(terms) = shared.options.terms.clone().filter(|_| !page.more) {
        let kind = operation::Kind::AnnounceOnTerms(v1::AnnounceOnTerms {
            page: Some(page.clone()),
            terms,
        });
        let send = || client.session.submit(lease, kind.clone());
        match client.with_rules(2, "checking that a scan's replicas agree", send).await {
            Err(error) if error.kind() == ErrorKind::NeedsUpgrade => tracing::warn!("{error}"),
            sent => return sent,
        }
    }
    client.session.submit(lease, operation::Kind::Announce(page)).await
}

//! The distinct parts that a scan's replicas have announced, in sorted order.
//!
//! Replicas mostly have the same parts, so each part is kept once, and a replica's list holds only
//! positions in the catalog. A part stays as long as some list mentions it. Parts are sorted as
//! their pages arrive, which leaves little work for the one entry in which the scan is planned.
//!
//! A replica may also name parts by their positions, so that few parts go through the log twice.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use allot_proto::known_parts::{digest, fingerprint};
use allot_proto::v1::{ErrorCode, KnownPartPage, Names, Part};

use crate::Result;
use crate::announcement::{Listed, check_distinct, memory_bytes};
use crate::cover::{Cover, Placement, Sighting};
use crate::ids::{ListedId, PartId};

/// A number in a replica's list.
const MENTION_BYTES: u64 = 8;
const HINTS_PER_PAGE: usize = 16_384;

/// Parts that one replica announced.
pub(crate) struct Announcement<'a> {
    pub replica: &'a str,
    pub parts: &'a [ListedId],
    /// False if the replica has left, or has come back without them. Their data must still be read.
    pub held: bool,
}

struct Entry {
    listed: Arc<Listed>,
    /// How many lists have it. It goes with the last.
    mentions: u32,
    /// Meaningless until there is a cover.
    placement: Placement,
}

/// What a whole list is checked by. They lie side by side, since a visit to each part would take far longer.
#[derive(Clone, Copy, Default)]
struct Hashes {
    fingerprint: u128,
    /// It only spares a comparison of the names themselves, so nodes need not agree on it.
    name: u64,
    names: Names,
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub memory_bytes: u64,
    entries: Vec<Option<Entry>>,
    /// One for each entry, and the default for a vacant one.
    hashes: Vec<Hashes>,
    ids: BTreeMap<Arc<Listed>, ListedId>,
    vacant: BTreeSet<ListedId>,
}

impl Catalog {
    /// The most that adding these can take.
    pub fn most_bytes(known: &[ListedId], parts: &[Listed]) -> u64 {
        let mentions = (known.len() + parts.len()) as u64 * MENTION_BYTES;
        mentions + parts.iter().map(|listed| memory_bytes(&listed.part)).sum::<u64>()
    }

    pub fn hints(&self, cursor: u32) -> KnownPartPage {
        let rest = self.hashes.get(cursor as usize..).unwrap_or_default();
        let hints = rest.iter().take(HINTS_PER_PAGE).map(|it| it.fingerprint as u64).collect();
        KnownPartPage { hints, more: rest.len() > HINTS_PER_PAGE }
    }

    /// Refuses numbers that do not stand for the very parts that a replica means.
    pub fn check_meant(&self, ids: &[ListedId], meant: &[u8], names: Names) -> Result<()> {
        let is_there = |id: &ListedId| {
            let hashes = self.hashes.get(id.index());
            // A vacant entry has no kind of names.
            hashes.is_some_and(|hashes| hashes.names == names && names != Names::Unspecified)
        };
        let fingerprints = ids.iter().map(|id| self.hashes[id.index()].fingerprint);
        if ids.iter().all(is_there) && digest(fingerprints) == meant {
            return Ok(());
        }
        Err(ErrorCode::WrongState
            .because("the numbers do not stand for the parts of the digest. Send those in full"))
    }

    /// Refuses a list that has a name twice. It is made of parts of the catalog, and then of others.
    pub fn check_distinct(
        &self,
        ids: impl Iterator<Item = ListedId> + Clone,
        others: &[Listed],
    ) -> Result<()> {
        let others = others.iter().map(|listed| &*listed.part.name);
        let own = ids.clone().map(|id| self.hashes[id.index()].name);
        let mut hashes = Vec::from_iter(own.chain(others.clone().map(hash_name)));
        hashes.sort_unstable();
        match hashes.is_sorted_by(|one, next| one < next) {
            true => Ok(()),
            false => check_distinct(ids.map(|id| &*self.entry(id).listed.part.name).chain(others)),
        }
    }

    pub fn add(&mut self, listed: Listed, cover: Option<&Cover>) -> ListedId {
        let id = self.ids.get(&listed).copied().unwrap_or_else(|| {
            let id = self.vacant.pop_first().unwrap_or(ListedId::at(self.entries.len()));
            let placement = cover.map(|cover| cover.place(&listed, PartId(0)));
            self.insert(id, listed, placement.unwrap_or_default());
            id
        });
        self.mention(id);
        id
    }

    pub fn mention(&mut self, id: ListedId) {
        self.entry_mut(id).mentions += 1;
        self.memory_bytes += MENTION_BYTES;
    }

    pub fn release(&mut self, list: impl IntoIterator<Item = ListedId>) {
        let mut freed = Vec::new();
        for id in list {
            self.entry_mut(id).mentions -= 1;
            self.memory_bytes -= MENTION_BYTES;
            let entry = self.entries[id.index()].take_if(|entry| entry.mentions == 0);
            freed.extend(entry.map(|entry| (id, entry.listed)));
        }
        if freed.len() == self.ids.len() {
            *self = Self::default();
            return;
        }
        for (id, listed) in freed {
            self.memory_bytes -= memory_bytes(&listed.part);
            self.ids.remove(&listed);
            self.hashes[id.index()] = Hashes::default();
            self.vacant.insert(id);
        }
    }

    /// The parts of these announcements, in order. It may have others, from drafts.
    pub fn sightings<'a>(
        &'a self,
        announcements: impl Iterator<Item = Announcement<'a>>,
    ) -> impl Iterator<Item = Sighting<'a>> {
        let mut seen = vec![None; self.entries.len()];
        for Announcement { replica, parts, held } in announcements {
            for part in parts {
                seen[part.index()].get_or_insert((replica, 0)).1 += u32::from(held);
            }
        }
        self.ids.iter().filter_map(move |(listed, id)| {
            seen[id.index()].map(|(seen_on, holders)| Sighting { listed, seen_on, holders })
        })
    }

    pub fn placement(&self, id: ListedId) -> Placement {
        self.entry(id).placement
    }

    pub fn place_in(&mut self, cover: &Cover) {
        let mut likely = PartId(0);
        for (listed, id) in &self.ids {
            let placement = cover.place(listed, likely);
            likely = placement.read().map_or(likely, |part| PartId(part.0 + 1));
            self.entries[id.index()].as_mut().expect(IN_USE).placement = placement;
        }
    }

    /// By number, with None for a vacant one.
    pub fn parts(&self) -> Vec<Option<Arc<Listed>>> {
        self.entries.iter().map(|entry| Some(entry.as_ref()?.listed.clone())).collect()
    }

    /// The lists that have each part must then [mention](Self::mention) it.
    pub fn restore(parts: Vec<Part>, names: impl Fn(ListedId) -> Names) -> Self {
        let mut catalog = Self::default();
        catalog.make_room(parts.len());
        for (id, part) in (0..).map(ListedId).zip(parts) {
            match part.name.is_empty() {
                true => _ = catalog.vacant.insert(id),
                false => catalog.insert(id, Listed::restore(part, names(id)), Placement::default()),
            }
        }
        catalog
    }

    fn insert(&mut self, id: ListedId, listed: Listed, placement: Placement) {
        self.memory_bytes += memory_bytes(&listed.part);
        let listed = Arc::new(listed);
        self.ids.insert(listed.clone(), id);
        self.make_room(id.index() + 1);
        self.hashes[id.index()] = Hashes {
            fingerprint: fingerprint(&listed.part),
            name: hash_name(&listed.part.name),
            names: if listed.blocks.is_some() { Names::MergeTree } else { Names::Files },
        };
        self.entries[id.index()] = Some(Entry { listed, mentions: 0, placement });
    }

    fn make_room(&mut self, entries: usize) {
        self.entries.resize_with(self.entries.len().max(entries), || None);
        self.hashes.resize(self.entries.len(), Hashes::default());
    }

    fn entry(&self, id: ListedId) -> &Entry {
        self.entries[id.index()].as_ref().expect(IN_USE)
    }

    fn entry_mut(&mut self, id: ListedId) -> &mut Entry {
        self.entries[id.index()].as_mut().expect(IN_USE)
    }
}

fn hash_name(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    hasher.finish()
}

const IN_USE: &str = "a part stays while a list has it";

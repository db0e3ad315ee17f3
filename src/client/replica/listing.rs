//! Divides a replica's parts into the pages of its announcement. It does no I/O.
//!
//! Each part goes once: in full, or by its number if the scan knows it already. The replica finds that out by
//! a *look*, a read that gives a short hash of each known part, called its *hint*. Replicas that begin
//! together would all send the same first page, so each goes through its list in an order of its own. Two of
//! them then send the same part only by chance. The first and the last page are always of parts in full.

use std::collections::{HashMap, VecDeque};

use allot_proto::known_parts::{digest, fingerprint, to_runs};
use allot_proto::v1;
use fixedbitset::FixedBitSet;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Small, since others' requests wait while the ledger takes in a page.
const PAGE_BYTES: usize = 12 << 10;
/// So many neighbours in the list stay together, since the ledger takes in sorted parts faster.
const BLOCK_PARTS: usize = 64;
const NUMBERS_PER_PAGE: usize = 16_384;
/// A replica with a small share of a large scan reads no more hints than this for each of its own parts.
const HINTS_PER_PART: usize = 8;

pub(super) struct Page {
    /// Positions in the replica's list.
    pub indexes: Vec<u32>,
    /// The runs and the digest, if the parts go by number.
    pub numbers: Option<(Vec<u32>, [u8; 16])>,
    pub more: bool,
}

pub(super) struct Listing<'a> {
    parts: &'a [v1::Part],
    /// To go in full, apart from those that have been `placed` since.
    unsent: VecDeque<u32>,
    /// Those that have gone, or are in `known`.
    placed: FixedBitSet,
    /// Each part's number in the scan, and its own position. The numbers ascend.
    known: VecDeque<(u32, u32)>,
    /// None for a list that fits in a page, and once the ledger has refused parts by number.
    search: Option<Search>,
}

struct Search {
    fingerprints: Vec<u128>,
    by_hint: HashMap<u64, u32>,
    cursor: u32,
    /// The pages between two looks. They double while no other replica seems to send the same parts.
    interval: u32,
    pages_until_look: u32,
}

impl<'a> Listing<'a> {
    pub fn new(parts: &'a [v1::Part], replica: &str) -> Self {
        let (unsent, placed) =
            (VecDeque::from_iter(0..parts.len() as u32), FixedBitSet::with_capacity(parts.len()));
        let mut listing = Self { parts, unsent, placed, known: VecDeque::new(), search: None };
        if parts.iter().take_while(fits_in_a_page()).count() < parts.len() {
            let mut blocks = Vec::from_iter(listing.unsent.make_contiguous().chunks(BLOCK_PARTS));
            blocks.sort_by_key(|block| xxh3_64_with_seed(replica.as_bytes(), block[0].into()));
            listing.unsent = blocks.concat().into();
            let fingerprints = Vec::from_iter(parts.iter().map(fingerprint));
            let by_hint = fingerprints.iter().map(|&whole| whole as u64).zip(0..).collect();
            listing.search =
                Some(Search { fingerprints, by_hint, cursor: 0, interval: 1, pages_until_look: 1 });
        }
        listing
    }

    /// From where to list the known parts, before the next page is made.
    pub fn wants_a_look(&self) -> Option<u32> {
        let Search { cursor, pages_until_look, .. } = self.search.as_ref()?;
        let may_pay =
            !self.unsent.is_empty() && (*cursor as usize) < HINTS_PER_PART * self.parts.len();
        (*pages_until_look == 0 && may_pay).then_some(*cursor)
    }

    pub fn learn(&mut self, page: v1::KnownPartPage) {
        let Some(search) = &mut self.search else { return };
        let known_before = self.known.len();
        for (hint, number) in page.hints.iter().zip(search.cursor..) {
            let index = search.by_hint.get(hint).filter(|&&index| !self.placed.put(index as usize));
            self.known.extend(index.map(|&index| (number, index)));
        }
        search.cursor += page.hints.len() as u32;
        let has_found = self.known.len() > known_before;
        search.interval = if has_found { 1 } else { search.interval.saturating_mul(2) };
        search.pages_until_look = if page.more { 0 } else { search.interval };
        self.pass_placed();
    }

    pub fn next_page(&mut self) -> Page {
        if let Some(search) =
            self.search.as_ref().filter(|_| self.unsent.is_empty() && !self.known.is_empty())
        {
            let count = self.known.len().min(NUMBERS_PER_PAGE);
            let (numbers, indexes): (Vec<_>, Vec<_>) = self.known.drain(..count).unzip();
            let digest = digest(indexes.iter().map(|&index| search.fingerprints[index as usize]));
            return Page {
                indexes,
                numbers: Some((to_runs(numbers.into_iter()), digest)),
                more: true,
            };
        }
        let (mut indexes, mut fits) = (Vec::new(), fits_in_a_page());
        while let Some(next) = self.unsent.pop_front_if(|next| fits(&&self.parts[*next as usize])) {
            indexes.push(next);
            self.placed.insert(next as usize);
            self.pass_placed();
        }
        if let Some(search) = &mut self.search {
            search.pages_until_look = search.pages_until_look.saturating_sub(1);
        }
        Page { indexes, numbers: None, more: !self.unsent.is_empty() || !self.known.is_empty() }
    }

    /// The ledger has refused these parts by number. They and all others will go in full.
    pub fn take_back(&mut self, refused: Vec<u32>) {
        self.unsent.extend(refused.into_iter().chain(self.known.drain(..).map(|(_, index)| index)));
        self.placed.clear();
        self.search = None;
    }

    fn pass_placed(&mut self) {
        while self.unsent.pop_front_if(|next| self.placed.contains(*next as usize)).is_some() {}
    }
}

/// Says for each part in turn whether the page still has room. The first always fits.
fn fits_in_a_page() -> impl FnMut(&&v1::Part) -> bool {
    let mut bytes = 0;
    move |part| {
        let is_first = bytes == 0;
        bytes += part.encoded_len() + 1;
        is_first || bytes <= PAGE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::known_parts::from_runs;

    use super::*;

    fn parts(numbers: impl Iterator<Item = u32>) -> Vec<v1::Part> {
        numbers
            .map(|number| v1::Part { name: format!("{number:040}"), ..Default::default() })
            .collect()
    }

    /// Stands in for the ledger's catalog.
    #[derive(Default)]
    struct Scan {
        catalog: Vec<u128>,
        numbers: HashMap<u128, u32>,
        parts_in_full: usize,
        hints_read: usize,
        refuses_numbers: bool,
    }

    impl Scan {
        /// A page arrives only when its replica has the next turn, so all have one on its way at once. Each
        /// replica must announce each of its parts once.
        fn gather(&mut self, lists: &[Vec<v1::Part>]) {
            let mut turns = VecDeque::from_iter(lists.iter().zip(0..).map(|(parts, name)| {
                (Listing::new(parts, &name.to_string()), Vec::new(), Vec::new())
            }));
            while let Some((mut listing, mut order, mut on_its_way)) = turns.pop_front() {
                on_its_way.drain(..).for_each(|whole| self.add(whole));
                while let Some(cursor) = listing.wants_a_look() {
                    let rest = &self.catalog[cursor as usize..];
                    let hints = Vec::from_iter(rest.iter().take(1000).map(|&whole| whole as u64));
                    self.hints_read += hints.len();
                    listing.learn(v1::KnownPartPage { more: hints.len() < rest.len(), hints });
                }
                let Page { indexes, numbers, more } = listing.next_page();
                let meant = Vec::from_iter(
                    indexes.iter().map(|&index| fingerprint(&listing.parts[index as usize])),
                );
                match numbers {
                    Some(_) if self.refuses_numbers => listing.take_back(indexes),
                    Some((runs, given)) => {
                        let named = from_runs(&runs, NUMBERS_PER_PAGE)
                            .unwrap()
                            .into_iter()
                            .map(|at| self.catalog[at as usize]);
                        assert!(named.clone().eq(meant) && digest(named) == given);
                        order.extend(indexes);
                    }
                    None => {
                        on_its_way = meant;
                        order.extend(indexes);
                    }
                }
                if more {
                    turns.push_back((listing, order, on_its_way));
                } else {
                    on_its_way.into_iter().for_each(|whole| self.add(whole));
                    order.sort_unstable();
                    assert!(order.into_iter().eq(0..listing.parts.len() as u32));
                }
            }
        }

        fn add(&mut self, whole: u128) {
            self.parts_in_full += 1;
            self.numbers.entry(whole).or_insert_with(|| {
                self.catalog.push(whole);
                self.catalog.len() as u32 - 1
            });
        }
    }

    fn nearly_alike() -> Vec<Vec<v1::Part>> {
        (0..10).map(|lacked| parts((0..20_000).filter(|part| part % 50 != lacked))).collect()
    }

    #[test]
    fn replicas_that_begin_together_send_less_than_two_copies_between_them() {
        let mut scan = Scan::default();
        scan.gather(&nearly_alike());
        assert_eq!(scan.catalog.len(), 20_000);
        assert!(scan.parts_in_full < 2 * 20_000, "{}", scan.parts_in_full);
    }

    #[test]
    fn parts_that_are_refused_by_number_go_in_full() {
        let mut scan = Scan { refuses_numbers: true, ..Scan::default() };
        scan.gather(&nearly_alike());
        assert_eq!(scan.parts_in_full, 10 * 19_600);
    }

    #[test]
    fn a_small_share_reads_few_hints_and_a_short_list_none() {
        let mut scan = Scan::default();
        scan.gather(&[parts(0..20_000)]);
        scan.hints_read = 0;
        scan.gather(&[parts(0..0), parts(0..100)]);
        assert_eq!(scan.hints_read, 0);
        scan.gather(&[parts(30_000..30_500)]);
        assert_eq!(scan.hints_read, 4000);
    }

    #[test]
    fn a_part_that_is_listed_twice_goes_twice_so_that_the_ledger_can_refuse_it() {
        let mut scan = Scan::default();
        scan.gather(&[parts(0..1000)]);
        scan.gather(&[parts((0..1000).chain(0..1000))]);
        assert!((2000..2300).contains(&scan.parts_in_full), "{}", scan.parts_in_full);
    }
}

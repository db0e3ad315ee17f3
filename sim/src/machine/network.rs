//! The wires between the hosts, which behave as TCP does on a bad network.
//!
//! A connection is two *pipes*, one each way. A pipe keeps its bytes in order and loses none. A segment
//! that meets a cut is sent again, ever more seldom, so a partition shows only as silence, and old bytes
//! arrive once it has healed. Each segment takes a time of its own, so connections overtake each other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use allot_chaos::history::{Micros, NEVER, SECOND};
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::clock::now;

const FIRST_RESEND: Micros = SECOND / 100;
const LONGEST_RESEND: Micros = SECOND;

/// The last byte of its address.
pub type Host = u8;

/// A set, with a bit for each host.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hosts(u32);

impl Hosts {
    pub const ALL: Self = Self(u32::MAX);

    pub fn of(hosts: impl IntoIterator<Item = Host>) -> Self {
        Self(hosts.into_iter().fold(0, |set, host| set | 1 << host))
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    fn has(self, host: Host) -> bool {
        self.0 & 1 << host != 0
    }
}

/// What happens to the segments that go from some hosts to others.
#[derive(Clone)]
pub enum Harm {
    Cut,
    /// As by a firewall that answers: a connection is reset, and a new one refused.
    Refusal,
    Delay(Range<Micros>),
    /// So many in a hundred have to be sent again.
    Loss(u8),
}

struct Rule {
    fault: u64,
    from: Hosts,
    to: Hosts,
    harm: Harm,
    hits: u64,
}

#[derive(PartialEq)]
pub(super) enum Segment {
    Data(Vec<u8>),
    Close,
    Reset,
}

#[derive(Default)]
pub(super) struct Pipe {
    pub from: Host,
    pub to: Host,
    /// Each with the time before which it cannot arrive.
    on_the_way: VecDeque<(Micros, Segment)>,
    resend_after: Micros,
    /// Nothing arrives any more.
    is_lost: bool,
    pub arrived: VecDeque<u8>,
    /// Written and not yet read.
    pub bytes: usize,
    /// The `Close` or `Reset` that has arrived.
    pub end: Option<Segment>,
    pub is_unread: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

/// The connections that a listener has not accepted yet, each as the pipe that it writes to.
#[derive(Default)]
pub(super) struct Backlog {
    pub pipes: VecDeque<u64>,
    pub acceptor: Option<Waker>,
}

pub(super) struct Wires {
    /// The two pipes of a connection differ in their last bit.
    pub pipes: BTreeMap<u64, Pipe>,
    pub listeners: BTreeMap<SocketAddr, Backlog>,
    /// A writer waits once so many of its bytes are unread.
    pub window_bytes: usize,
    pub woken: Vec<(Host, Waker)>,
    last_pipe: u64,
    arrivals: BinaryHeap<Reverse<(Micros, u64)>>,
    rules: Vec<Rule>,
    without_power: Hosts,
    latency: Micros,
    dice: Rng,
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<Wires>>);

impl Network {
    /// A segment takes from `latency` to twice that.
    pub fn new(latency: Micros, window_bytes: usize, dice: Rng) -> Self {
        let (pipes, listeners, woken, last_pipe, arrivals, rules, without_power) =
            Default::default();
        let wires = Wires {
            pipes,
            listeners,
            window_bytes,
            woken,
            last_pipe,
            arrivals,
            rules,
            without_power,
            latency,
            dice,
        };
        Self(Arc::new(wires.into()))
    }

    pub fn harm(&self, fault: u64, from: Hosts, to: Hosts, harm: Harm) {
        self.wires().rules.push(Rule { fault, from, to, harm, hits: 0 });
    }

    /// Returns how many segments the fault has hit.
    pub fn heal(&self, fault: u64) -> u64 {
        self.wires().rules.extract_if(.., |rule| rule.fault == fault).map(|rule| rule.hits).sum()
    }

    /// A host without power hears nothing, and does not close its connections.
    pub fn set_power(&self, host: Host, is_on: bool) {
        let (off, own) = (&mut self.wires().without_power, Hosts::of([host]));
        *off = if is_on { off.without(own) } else { Hosts(off.0 | own.0) };
    }

    /// Breaks each of the host's connections with this chance, and returns how many that was.
    pub fn break_connections(&self, host: Host, chance: f64, is_silent: bool) -> u64 {
        let wires = &mut *self.wires();
        let open = wires.pipes.iter().filter(|(_, pipe)| pipe.to == host && !pipe.is_unread);
        let hit = Vec::from_iter(open.map(|(&id, _)| id).filter(|_| wires.dice.f64() < chance));
        for id in hit.iter().flat_map(|id| [*id, id ^ 1]) {
            match is_silent {
                true => wires.pipe(id).is_lost = true,
                false => wires.arrive(id, Segment::Reset),
            }
        }
        hit.len() as u64
    }

    pub(super) fn next_arrival(&self) -> Micros {
        self.wires().arrivals.peek().map_or(NEVER, |Reverse((time, _))| *time)
    }

    pub(super) fn deliver_next(&self) {
        let mut wires = self.wires();
        wires.arrivals.pop().map(|Reverse((_, pipe))| wires.deliver(pipe));
    }

    pub(super) fn take_woken(&self) -> Vec<(Host, Waker)> {
        std::mem::take(&mut self.wires().woken)
    }

    pub(super) fn wires(&self) -> MutexGuard<'_, Wires> {
        self.0.lock()
    }
}

impl Wires {
    /// Returns the pipe that the caller writes to.
    pub fn open(&mut self, from: Host, to: Host) -> u64 {
        self.last_pipe += 2;
        self.pipes.insert(self.last_pipe, Pipe { from, to, ..Pipe::default() });
        self.pipes.insert(self.last_pipe ^ 1, Pipe { from: to, to: from, ..Pipe::default() });
        self.last_pipe
    }

    /// Closes the end that writes to this pipe.
    pub fn close(&mut self, id: u64) {
        let incoming = self.pipe(id ^ 1);
        (incoming.is_unread, incoming.reader) = (true, None);
        let host = incoming.to;
        if self.pipe(id).is_unread {
            _ = (self.pipes.remove(&id), self.pipes.remove(&(id ^ 1)));
        } else if self.without_power.has(host) {
            self.pipe(id).on_the_way.clear();
        } else {
            self.send(id, Segment::Close);
        }
    }

    pub fn pipe(&mut self, id: u64) -> &mut Pipe {
        self.pipes.get_mut(&id).expect("a connection lasts until both ends are closed")
    }

    pub fn send(&mut self, id: u64, segment: Segment) {
        let &mut Pipe { from, to, .. } = self.pipe(id);
        let due = now() + self.travel_time(from, to);
        let on_the_way = &mut self.pipe(id).on_the_way;
        on_the_way.push_back((due, segment));
        if on_the_way.len() == 1 {
            self.arrivals.push(Reverse((due, id)));
        }
    }

    pub fn travel_time(&mut self, from: Host, to: Host) -> Micros {
        let mut time = self.dice.u64(self.latency..=2 * self.latency);
        for rule in self.rules.iter_mut().filter(|rule| rule.from.has(from) && rule.to.has(to)) {
            let delay = match &rule.harm {
                Harm::Delay(range) => self.dice.u64(range.clone()),
                &Harm::Loss(percent) if self.dice.u8(..100) < percent => {
                    FIRST_RESEND << self.dice.u8(..6)
                }
                _ => continue,
            };
            (time, rule.hits) = (time + delay, rule.hits + 1);
        }
        time
    }

    /// Before a handshake that has met a cut is tried again.
    pub fn handshake_pause(&mut self) -> Micros {
        self.dice.u64(SECOND / 10..3 * SECOND / 10)
    }

    pub fn is_cut(&mut self, from: Host, to: Host) -> bool {
        let fitting = self.rules.iter_mut().filter(|rule| rule.from.has(from) && rule.to.has(to));
        let cuts = fitting.filter(|rule| matches!(rule.harm, Harm::Cut)).map(|rule| rule.hits += 1);
        cuts.count() > 0 || self.without_power.has(from) || self.without_power.has(to)
    }

    pub fn refuses(&mut self, from: Host, to: Host) -> bool {
        let fitting = self.rules.iter_mut().filter(|rule| rule.from.has(from) && rule.to.has(to));
        let refusals = fitting.filter(|rule| matches!(rule.harm, Harm::Refusal));
        refusals.map(|rule| rule.hits += 1).count() > 0
    }

    fn deliver(&mut self, id: u64) -> Option<()> {
        let pipe = self.pipes.get(&id).filter(|pipe| !pipe.is_lost)?;
        let (from, to, &(due, _)) = (pipe.from, pipe.to, pipe.on_the_way.front()?);
        if due <= now() && self.is_cut(from, to) {
            let pause = &mut self.pipe(id).resend_after;
            *pause = (2 * *pause).clamp(FIRST_RESEND, LONGEST_RESEND);
            let again = now() + *pause;
            self.arrivals.push(Reverse((again, id)));
            return None;
        }
        if due <= now() && self.refuses(from, to) {
            self.pipe(id).on_the_way.clear();
            [id, id ^ 1].into_iter().for_each(|end| self.arrive(end, Segment::Reset));
        }
        self.pipe(id).resend_after = 0;
        while let Some((_, segment)) = self.pipe(id).on_the_way.pop_front_if(|it| it.0 <= now()) {
            self.arrive(id, segment);
        }
        let &(next, _) = self.pipe(id).on_the_way.front()?;
        self.arrivals.push(Reverse((next, id)));
        Some(())
    }

    fn arrive(&mut self, id: u64, segment: Segment) {
        let pipe = self.pipe(id);
        let (host, reader) = (pipe.to, pipe.reader.take());
        match segment {
            Segment::Data(_) if pipe.is_unread => self.send(id ^ 1, Segment::Reset),
            _ if pipe.end == Some(Segment::Reset) => {}
            Segment::Data(data) => pipe.arrived.extend(data),
            end => pipe.end = Some(end),
        }
        // A reset also ends a wait for room.
        let writer = self.pipe(id ^ 1).writer.take();
        self.woken.extend(reader.into_iter().chain(writer).map(|waker| (host, waker)));
    }
}

//! All that is written down in a run: the history's records, and the lines that the processes log.

use std::cell::RefCell;
use std::fmt::{Debug, Write};

use allot_chaos::actors::Witness;
use allot_chaos::history::{Event, Facts, Micros, Record, SECOND, read_log_line};
use tracing::field::Field;
use tracing::{Level, Metadata, Subscriber, span};

use crate::machine::clock::now;

#[derive(Default)]
pub struct Journal {
    pub records: Vec<Record>,
    pub log: String,
    facts: Facts,
}

thread_local! {
    static JOURNAL: RefCell<Journal> = RefCell::default();
    static RUNNING: RefCell<String> = const { RefCell::new(String::new()) };
}

/// What is logged during the work goes under this name.
pub fn as_process<T>(name: &str, work: impl FnOnce() -> T) -> T {
    RUNNING.with_borrow_mut(|running| name.clone_into(running));
    work()
}

pub fn note(process: &str, event: Event) {
    Scribe.record(Record { at: now(), process: process.into(), event });
}

/// Some lines become records too.
pub fn log(line: &str) {
    let (process, seconds) = (RUNNING.with_borrow(String::clone), now() as f64 / SECOND as f64);
    JOURNAL.with_borrow_mut(|journal| _ = writeln!(journal.log, "{seconds:10.6} {process}{line}"));
    read_log_line(line).into_iter().for_each(|event| note(&process, event));
}

pub fn facts<T>(read: impl FnOnce(&Facts) -> T) -> T {
    JOURNAL.with_borrow(|journal| read(&journal.facts))
}

pub fn take() -> Journal {
    JOURNAL.take()
}

pub struct Scribe;

impl Witness for Scribe {
    fn now(&self) -> Micros {
        now()
    }

    fn record(&self, record: Record) {
        JOURNAL.with_borrow_mut(|journal| {
            journal.facts.learn(&record);
            journal.records.push(record);
        });
    }
}

/// Takes all of Allot's own lines, and openraft's if asked.
pub struct Listener {
    pub hears_raft: bool,
}

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_of_raft =
            metadata.target().starts_with("openraft") && *metadata.level() <= Level::DEBUG;
        metadata.is_event()
            && (metadata.target().starts_with("allot") || self.hears_raft && is_of_raft)
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            }
        });
        log(&line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

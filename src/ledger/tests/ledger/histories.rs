//! Logs of real ledgers, for tests that replay them. The stories reach states that random steps seldom do.

use std::cell::RefCell;
use std::fs;
use std::rc::Rc;
use std::sync::LazyLock;

use allot_proto::internal::Batch;

use crate::driver::Driver;
use crate::{fuzz, queues, scans};

/// Each entry with its term.
pub type History = Vec<(u64, Batch)>;

pub fn of_stories() -> &'static [History] {
    static ALL: LazyLock<Vec<History>> = LazyLock::new(|| {
        [
            of_folder("tests/scripts/scans", scans::story),
            of_folder("tests/scripts/queues", queues::story),
        ]
        .concat()
    });
    &ALL
}

pub fn of_steps(steps: Vec<fuzz::Step>) -> History {
    record(fuzz::driver(), |mut driver| {
        for step in steps {
            let commands = fuzz::commands(&mut driver, step);
            driver.apply(commands);
        }
    })
}

fn of_folder<Story: goldenscript::Runner>(dir: &str, begin: fn(Driver) -> Story) -> Vec<History> {
    let mut paths = Vec::from_iter(fs::read_dir(dir).unwrap().map(|script| script.unwrap().path()));
    // A seed must pick the same story on every machine.
    paths.sort();
    let play = |path| {
        let script = fs::read_to_string(path).unwrap();
        record(Driver::default(), |driver| {
            _ = goldenscript::generate(&mut begin(driver), &script).unwrap()
        })
    };
    paths.into_iter().map(play).collect()
}

fn record(mut driver: Driver, play: impl FnOnce(Driver)) -> History {
    let history = Rc::new(RefCell::new(History::new()));
    let shared = history.clone();
    driver.witness =
        Some(Box::new(move |term, batch, _, _| shared.borrow_mut().push((term, batch.clone()))));
    play(driver);
    history.take()
}

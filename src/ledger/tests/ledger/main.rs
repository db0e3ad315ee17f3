//! The ledger through its public face: entries in, replies out.

mod access;
mod cover;
mod damage;
mod driver;
mod fuzz;
mod histories;
mod jobs;
mod known_parts;
mod model;
mod mutation;
mod names;
mod notation;
mod pages;
mod plain;
mod queues;
mod replay;
mod scans;
mod wakeups;

use proptest::test_runner::{Config, RngSeed};

fn play_all<Story: goldenscript::Runner>(dir: &str, begin: fn(driver::Driver) -> Story) {
    let scripts: Vec<_> = std::fs::read_dir(dir).unwrap().collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        goldenscript::run(&mut begin(replay::recorded_driver()), script.unwrap().path()).unwrap();
    }
}

/// The same cases on every run. Set `PROPTEST_RNG_SEED` and `PROPTEST_CASES` to explore others.
fn seeded(cases: u32) -> Config {
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), ..Config::default() };
    proptest::test_runner::contextualize_config(Config { failure_persistence: None, ..config })
}

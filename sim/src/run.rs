//! One seed, from the first start of its nodes to the checkers' verdict.
//!
//! It needs a process that has run no other seed, since libraries count their runtimes and tasks globally.

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::rc::Rc;

use allot_chaos::actors::Data;
use allot_chaos::checkers::Judgement;
use allot_chaos::history::{self, Event, History, SECOND};
use allot_chaos::report;
use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use futures::FutureExt;
use serde::{Deserialize, Serialize};

use crate::faults;
use crate::journal::{self, Journal, Listener};
use crate::machine::network::Network;
use crate::machine::process::Process;
use crate::machine::scheduler::Scheduler;
use crate::machine::system_calls;
use crate::setting::Setting;
use crate::tally::Tally;
use crate::world::{HARNESS, HARNESS_HOST, World, is_broken};

const STACK_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub seed: u64,
    /// Where its files go.
    pub dir: PathBuf,
    /// Otherwise only a run that fails leaves files.
    pub keeps_files: bool,
    pub logs_raft: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// The first of each checker that has objected, in words.
    pub violations: Vec<String>,
    pub tally: Tally,
}

impl Run {
    pub fn play(&self) -> Result<Outcome> {
        let (scratch, dice) = (tempfile::tempdir()?, &mut Rng::with_seed(self.seed));
        let (setting, data) = (Setting::of(self.seed, dice), Data(scratch.path().into()));
        tracing::subscriber::set_global_default(Listener { hears_raft: self.logs_raft })?;
        let (own, dice) = (setting.clone(), dice.fork());
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let simulation = thread.spawn(move || simulate(own, data, dice))?;
        let Journal { records, log, .. } =
            simulation.join().map_err(|_| anyhow!("the simulation broke"))?;

        let history = History::of(records.clone())?;
        let judgement = Judgement::of(&history);
        let firsts =
            judgement.findings.iter().filter_map(|it| Some((it.checker, it.violations.first()?)));
        let violations = Vec::from_iter(firsts.map(|(checker, first)| {
            format!("{checker} at {:.3} s: {}", first.at() as f64 / SECOND as f64, first.claim)
        }));
        if self.keeps_files || !violations.is_empty() {
            let lines = records.iter().map(|record| format!("{}\n", serde_json::json!(record)));
            self.save(history::FILE, &lines.collect::<String>())?;
            self.save("log.txt", &format!("{setting:?}\n{log}"))?;
            self.save(report::FILE, &report::page(&history, &judgement))?;
        }
        Ok(Outcome { violations, tally: Tally::of(&setting, &history, &log) })
    }

    fn save(&self, name: &str, text: &str) -> Result<()> {
        let saved =
            fs::create_dir_all(&self.dir).and_then(|()| fs::write(self.dir.join(name), text));
        saved.with_context(|| format!("cannot write {name} in {}", self.dir.display()))
    }
}

fn simulate(setting: Setting, data: Data, mut dice: Rng) -> Journal {
    system_calls::take_over(dice.u64(..));
    // Also a panic in a task whose process lives on is a crash.
    panic::set_hook(Box::new(|panic| journal::log(&format!(" {panic}").replace('\n', " "))));
    journal::note(HARNESS, Event::Began { seed: setting.seed, workload: setting.workload });
    let network = Network::new(setting.latency, setting.window_bytes, dice.fork());
    let scheduler = Rc::new(Scheduler::new(network));
    let own = scheduler.clone();
    let harness = scheduler.start(Process::new(HARNESS.into(), HARNESS_HOST, move |_, _| {
        let (scheduler, setting, data, mut dice) =
            (own.clone(), setting.clone(), data.clone(), dice.clone());
        async move {
            let world = World::create(&scheduler, setting, data, &mut dice).await?;
            faults::play(&world, &mut dice).await;
            if is_broken() { Ok(()) } else { world.finish().await }
        }
        .boxed_local()
    }));
    _ = panic::catch_unwind(AssertUnwindSafe(|| scheduler.run(&harness)));
    _ = panic::take_hook();
    journal::take()
}

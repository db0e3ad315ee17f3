//! The workload `jobs`: `allot run` over files that change, on a machine that is killed and loses power.
//!
//! Its blows come on top of the schedule's faults. After each, the harness notes what the folder of the
//! outputs shows. An output says which version of its input it is from, and which attempt made it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_chaos::history::{Event, Origin, RunEnd};
use anyhow::Result;
use fastrand::Rng;
use futures::future::try_join_all;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::client::LEASE;
use crate::disk::{Disk, Mode};
use crate::network::{CLIENTS, Host, NODES};
use crate::process::Process;
use crate::sandbox::{SCRATCH, Trial};
use crate::world::{PATIENCE, World};

const INPUTS: u32 = 12;
const CLUSTER_ERRORS: [&str; 2] = ["cannot reach the cluster", "may or may not have acted"];
const LINES: usize = 100;
/// Its output fills several sectors, and has the same size for all versions. It pauses halfway.
const SCRIPT: &str = r#"read version
    half() { for _ in $(seq 50); do printf '%09d %020d\n' "$version" "$ALLOT_TOKEN"; done; }
    half; sleep 0.02; half"#;

struct Machine<'a> {
    world: &'a World,
    trial: &'a Trial,
    /// The job's id too.
    name: &'static str,
    /// With more than one they share the cluster. One alone has its coordinator inside, on the same disk.
    runs: usize,
    dir: PathBuf,
    disk: Disk,
    dice: Rng,
    versions: u32,
}

/// Returns once both jobs have been finished after closing time.
pub async fn play(world: &World, trial: &Trial, closing_time: &CancellationToken) -> Result<()> {
    let play = async |(name, runs)| {
        let dir = Path::new(SCRATCH).join(name);
        ["in", "disk"].iter().try_for_each(|folder| fs::create_dir_all(dir.join(folder)))?;
        let (disk, dice) =
            (Disk::mount(&dir.join("disk"))?, Rng::with_seed(trial.seed ^ runs as u64));
        Machine { world, trial, name, runs, dir, disk, dice, versions: 0 }.play(closing_time).await
    };
    try_join_all([("alone", 1), ("shared", 2)].map(play)).await.map(drop)
}

impl Machine<'_> {
    async fn play(mut self, closing_time: &CancellationToken) -> Result<()> {
        (0..INPUTS).try_for_each(|input| self.rewrite(input))?;
        let mut runs = (0..self.runs).map(|run| self.process(run)).collect::<Result<Vec<_>>>()?;
        while !closing_time.is_cancelled() {
            let blow = self.dice.choice([
                RunEnd::Killed,
                RunEnd::PowerCut,
                RunEnd::PowerCut,
                RunEnd::Succeeded,
            ]);
            self.run(&mut runs, blow.filter(|&blow| blow != RunEnd::Succeeded)).await?;
            self.change_something()?;
        }
        // The first may end on a task that the blows have made a suspect.
        if self.run(&mut runs, None).await? != RunEnd::Succeeded
            && self.run(&mut runs, None).await? != RunEnd::Succeeded
        {
            self.world.hang(&format!("the job {} to succeed", self.name));
        }
        Ok(())
    }

    fn process(&self, run: usize) -> Result<Process> {
        let (allot, dir, name) = (self.trial.allot.clone(), self.dir.clone(), self.name);
        let endpoints =
            (self.runs > 1).then(|| format!("--endpoints={}", NODES.map(Host::endpoint).join(",")));
        Process::new(format!("{name}{run}"), &self.world.recorder, move |_| {
            let mut command = CLIENTS[run].command();
            command.current_dir(&dir).env_remove("ALLOT_ENDPOINTS").env_remove("ALLOT_TLS_DIR");
            command
                .arg(&allot)
                .args(["run", name, "--insecure", "--files=in/*", "--jobs=2"])
                .args(&endpoints);
            command.args(["--output-dir=disk/out", "--state=disk/state"]);
            command.arg(format!("--lease={}s", LEASE.as_secs())).args(["--", "sh", "-c", SCRIPT]);
            command
        })
    }

    async fn run(&mut self, runs: &mut [Process], blow: Option<RunEnd>) -> Result<RunEnd> {
        runs.iter_mut().try_for_each(Process::start)?;
        if blow.is_some() {
            sleep(Duration::from_millis(self.dice.u64(..600))).await;
            if blow == Some(RunEnd::PowerCut) {
                self.disk.set(Mode::Off);
            }
            runs.iter().for_each(|run| run.signal(Signal::KILL));
        }
        let mut have_succeeded = true;
        for run in runs {
            let Ok(ended) = timeout(2 * PATIENCE, run.wait()).await else {
                self.world.hang(&format!("{} to end", run.name));
                have_succeeded = false;
                run.kill().await?;
                continue;
            };
            let (status, last_words) = ended?;
            // Only the cluster's faults, or a disk that has just gone off, are cause for an error.
            let has_cause = blow == Some(RunEnd::PowerCut)
                || CLUSTER_ERRORS.iter().any(|it| last_words.contains(it));
            if status.code().is_some_and(|code| code != 0)
                && !has_cause
                && last_words.starts_with("error: ")
            {
                run.note_crash((status, last_words));
            }
            have_succeeded &= status.success();
        }
        if blow == Some(RunEnd::PowerCut) {
            self.disk.restore_power(&mut self.dice);
        }
        // What a run has reported as done must be there after a power cut too.
        let end = if have_succeeded { RunEnd::Succeeded } else { blow.unwrap_or(RunEnd::Failed) };
        self.note_outputs(end).map(|()| end)
    }

    fn note_outputs(&self, end: RunEnd) -> Result<()> {
        let (mut outputs, mut hidden) = (Vec::new(), 0);
        for entry in fs::read_dir(self.dir.join("disk/out")).into_iter().flatten() {
            let entry = entry?;
            match entry.file_name().to_string_lossy().into_owned() {
                name if name.starts_with('.') => hidden += 1,
                name => outputs.push((name, origin_of(&fs::read(entry.path())?))),
            }
        }
        self.world.recorder.note(self.name, Event::RunEnded { end, outputs, hidden });
        Ok(())
    }

    fn change_something(&mut self) -> Result<()> {
        for _ in 0..self.dice.u32(..6) {
            let input = self.dice.u32(..INPUTS);
            self.rewrite(input)?;
        }
        let (name, out) = (self.dice.u32(..4 * INPUTS).to_string(), self.dir.join("disk/out"));
        if fs::remove_file(out.join(&name)).is_ok() {
            File::open(out)?.sync_all()?;
            self.world.recorder.note(self.name, Event::OutputDeleted { name });
        }
        Ok(())
    }

    fn rewrite(&mut self, input: u32) -> Result<()> {
        self.versions += 1;
        let (name, version) = (input.to_string(), self.versions);
        fs::write(self.dir.join("in").join(&name), format!("{version:9}\n"))?;
        self.world.recorder.note(self.name, Event::InputWritten { name, version });
        Ok(())
    }
}

/// None unless it is all that one attempt wrote.
fn origin_of(output: &[u8]) -> Option<Origin> {
    let first_line = str::from_utf8(output).ok()?.lines().next()?;
    let (version, token) = first_line.split_once(' ')?;
    let origin = Origin { version: version.parse().ok()?, token: token.parse().ok()? };
    (output == format!("{first_line}\n").repeat(LINES).as_bytes()).then_some(origin)
}

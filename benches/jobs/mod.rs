//! `allot run` and `allot work` with a COMMAND: their overhead beside GNU parallel's, how work spreads,
//! and what a rerun costs.

mod spread;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use tempfile::TempDir;

use crate::allot::program;
use crate::measure::{Spread, print_header};
use crate::servers::output_dir;

const RUNS: usize = 5;
const TRIVIAL_TASKS: usize = 2000;
const NEW_FILES: usize = 10;
const FILES_PER_FOLDER: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of the jobs that are run again. Each is first run in full
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000")]
    finished: Vec<usize>,

    /// Measures only the reruns
    #[arg(long)]
    only_reruns: bool,
}

pub async fn run(args: Args) -> Result<()> {
    if !args.only_reruns {
        overhead()?;
        first_command()?;
        spread::run().await?;
    }
    print_header(&["Finished files", "First run, s", "Rerun with 10 new, s", "Peak memory, MiB"]);
    args.finished.into_iter().try_for_each(rerun)
}

/// GNU parallel gets the fastest shell, in which `true` is built in, and does not group its output.
fn overhead() -> Result<()> {
    let allot = format!("'{}' run q --files 'in/**' --jobs 2", program()?);
    let parallel = "PARALLEL_SHELL=/bin/sh parallel --will-cite --ungroup -j2 --joblog log -a list";
    let cases = [
        ("allot run -- true", format!("{allot} -- true {{}}")),
        ("parallel --joblog true", format!("{parallel} true")),
        ("allot run --output-dir -- cat", format!("{allot} --output-dir out -- cat {{}}")),
        (
            "parallel --joblog cat > out",
            format!("mkdir out && {parallel} 'exec cat {{}} > out/{{/}}'"),
        ),
        ("xargs -P2 true, which keeps no record", "xargs -P2 -n1 true < list".into()),
    ];
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..RUNS {
        for ((_, script), times) in cases.iter().zip(&mut times) {
            let dir = folder_with(TRIVIAL_TASKS)?;
            shell(dir.path(), "find in -type f > list && sync")?;
            times.push(shell(dir.path(), script)?.0.as_secs_f64());
        }
    }
    print_header(&["2,000 tasks on 2 slots", "Seconds"]);
    for ((name, _), times) in cases.iter().zip(times) {
        println!("| {name} | {:.2} |", Spread::from_iter(times));
    }
    Ok(())
}

fn first_command() -> Result<()> {
    let script = format!("'{}' run q --files 'in/**' -- date +%s.%N > times", program()?);
    let measure = |_| {
        let dir = folder_with(100)?;
        let began = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
        shell(dir.path(), &script)?;
        let times = fs::read_to_string(dir.path().join("times"))?;
        let times: Spread = times.lines().map(str::parse::<f64>).collect::<Result<_, _>>()?;
        anyhow::Ok(times.least() - began)
    };
    print_header(&["100 files, no record yet", "Seconds"]);
    println!(
        "| From `run` to the first COMMAND | {:.3} |",
        (0..4 * RUNS).map(measure).collect::<Result<Spread>>()?
    );
    Ok(())
}

fn rerun(finished: usize) -> Result<()> {
    let dir = folder_with(finished)?;
    let script =
        format!("exec '{}' run q --files 'in/**' --output-dir out -- cat {{}}", program()?);
    let first = shell(dir.path(), &script)?.0.as_secs_f64();
    let (mut times, mut peaks) = (Vec::new(), Vec::new());
    for files in (0..RUNS).map(|run| finished + run * NEW_FILES) {
        add_files(dir.path(), files..files + NEW_FILES)?;
        let (time, peak_mib) = shell(dir.path(), &script)?;
        let last = input_name(files + NEW_FILES - 1);
        ensure!(dir.path().join("out").join(&last).is_file(), "{last} has no output");
        times.push(time.as_secs_f64());
        peaks.push(peak_mib);
    }
    let (times, peaks) = (Spread::from_iter(times), Spread::from_iter(peaks));
    println!("| {finished} | {first:.0} | {times:.2} | {peaks} |");
    Ok(())
}

/// Returns its time, and the peak memory in MiB of the shell or of what that has become.
fn shell(dir: &Path, script: &str) -> Result<(Duration, f64)> {
    let (began, mut peak_kib) = (Instant::now(), 0);
    let (mut command, errors) = (Command::new("sh"), dir.join("errors"));
    command.args(["-c", script]).current_dir(dir).env_remove("ALLOT_ENDPOINTS");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(fs::File::create(&errors)?)
        .spawn()?;
    let process = Process::new(child.id() as i32)?;
    loop {
        peak_kib = process.status().ok().and_then(|status| status.vmhwm).unwrap_or(peak_kib);
        if let Some(status) = child.try_wait()? {
            ensure!(
                status.success(),
                "`{script}` ended with {status}: {}",
                fs::read_to_string(errors)?
            );
            return Ok((began.elapsed(), peak_kib as f64 / 1024.0));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn folder_with(files: usize) -> Result<TempDir> {
    let dir = TempDir::new_in(output_dir()?)?;
    add_files(dir.path(), 0..files).map(|()| dir)
}

fn add_files(dir: &Path, numbers: std::ops::Range<usize>) -> Result<()> {
    for number in numbers {
        let path = dir.join("in").join(input_name(number));
        fs::create_dir_all(path.parent().context("it has no folder")?)?;
        fs::write(path, format!("{number}\n"))?;
    }
    Ok(())
}

fn input_name(number: usize) -> String {
    format!("{:04}/{number:07}.txt", number / FILES_PER_FOLDER)
}

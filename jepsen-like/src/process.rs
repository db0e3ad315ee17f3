//! A node or a client: a process that can be killed, paused and started again.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use allot_chaos::history::{Event, Micros, SECOND, read_log_line};
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::recorder::Recorder;

pub struct Process {
    pub name: String,
    /// Given how often it has been started.
    command: Box<dyn Fn(u32) -> Command>,
    recorder: Arc<Recorder>,
    log: Arc<File>,
    starts: u32,
    spawned_at: Micros,
    /// With the task that follows its output, and returns its error or else its last line.
    running: Option<(Child, JoinHandle<String>)>,
}

impl Process {
    pub fn spawn(
        name: String,
        recorder: &Arc<Recorder>,
        command: impl Fn(u32) -> Command + 'static,
    ) -> Result<Self> {
        let mut process = Self::new(name, recorder, command)?;
        process.start().map(|()| process)
    }

    /// It does not run until it is started.
    pub fn new(
        name: String,
        recorder: &Arc<Recorder>,
        command: impl Fn(u32) -> Command + 'static,
    ) -> Result<Self> {
        let (log, recorder) = (Arc::new(recorder.create_log(&name)?), recorder.clone());
        let command = Box::new(command);
        Ok(Self { name, command, recorder, log, starts: 0, spawned_at: 0, running: None })
    }

    pub fn start(&mut self) -> Result<()> {
        self.starts += 1;
        self.spawned_at = self.recorder.clock.now();
        let mut command = (self.command)(self.starts);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.name))?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
        let (name, recorder, log) = (self.name.clone(), self.recorder.clone(), self.log.clone());
        let following = tokio::spawn(async move {
            let mut last = String::new();
            let records = each_line(stdout, |line| {
                serde_json::from_str(line).iter().for_each(|record| recorder.record(record));
            });
            let messages = each_line(stderr, |line| {
                let seconds = recorder.clock.now() as f64 / SECOND as f64;
                _ = (&*log).write_all(format!("{seconds:8.3} {line}\n").as_bytes());
                read_log_line(line).into_iter().for_each(|event| recorder.note(&name, event));
                if !last.starts_with("error: ") {
                    line.clone_into(&mut last);
                }
            });
            tokio::join!(records, messages);
            last
        });
        self.running = Some((child, following));
        Ok(())
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self.running.as_ref().and_then(|(child, _)| Pid::from_raw(child.id()? as i32));
        pid.into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }

    /// Whether a node has said that it started, since it was last spawned.
    pub fn is_up(&self) -> bool {
        self.recorder.facts.lock().started_at.get(&self.name) > Some(&self.spawned_at)
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL);
        self.reap().await
    }

    fn has_exited(&mut self) -> bool {
        self.running.as_mut().is_none_or(|(child, _)| !matches!(child.try_wait(), Ok(None)))
    }

    /// Closes its standard input, which asks a client to finish its work. Returns its status and
    /// its last words.
    pub async fn wait(&mut self) -> Result<(ExitStatus, String)> {
        let (child, following) = self.running.as_mut().context("it is not running")?;
        let ended = (child.wait().await?, following.await?);
        self.running = None;
        Ok(ended)
    }

    /// If it has ended by itself, records that and starts it again.
    pub async fn check_alive(&mut self) -> Result<()> {
        if self.running.is_some() && self.has_exited() {
            let ended = self.wait().await?;
            self.note_crash(ended);
            self.start()?;
        }
        Ok(())
    }

    /// Waits for it after a kill, and records it if it had ended by itself before that.
    pub async fn reap(&mut self) -> Result<()> {
        let ended = self.wait().await?;
        if ended.0.signal() != Some(Signal::KILL.as_raw()) {
            self.note_crash(ended);
        }
        Ok(())
    }

    pub fn note_crash(&self, (status, last_line): (ExitStatus, String)) {
        self.recorder.note(&self.name, Event::Crashed { how: format!("{status}: {last_line}") });
    }
}

async fn each_line(pipe: impl AsyncRead + Unpin, mut take: impl FnMut(&str)) {
    let mut lines = BufReader::new(pipe).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        take(&String::from_utf8_lossy(&line));
    }
}

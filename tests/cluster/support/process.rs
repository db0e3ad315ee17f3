//! Child processes whose output is kept, and which never outlive their test.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, kill_process, kill_process_group, prlimit,
    test_kill_process_group,
};
use tempfile::NamedTempFile;

use super::until;

/// The tests of `allot-sql` use it too, and cargo tells a package only of its own binaries.
pub fn this_version() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("allot")
}

fn checkout() -> &'static Path {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|folder| folder.join("Makefile").exists()).unwrap()
}

/// The binary, with arguments split at spaces.
pub fn allot(arguments: &str) -> Command {
    allot_at(&this_version(), arguments)
}

pub fn allot_at(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.arg("--exit-with-stdin").args(arguments.split_whitespace()).env_remove("ALLOT_LOG");
    command
}

/// It runs in the checkout, with the packages that `make test` installs.
pub fn python() -> Command {
    let root = checkout();
    let python = root.join(".deps/python/bin/python");
    assert!(python.exists(), "run `make setup-python` first");
    let mut command = Command::new(python);
    command.args(["-B", "-u"]).env("PATH", path_with_allot()).current_dir(root);
    command
}

/// A `PATH` for scripts that call the binary by its name.
pub fn path_with_allot() -> OsString {
    let mut path = this_version().with_file_name("").into_os_string();
    path.extend([":".as_ref(), &*std::env::var_os("PATH").unwrap()]);
    path
}

/// Waits for a script to write a process id to the file, and removes the file.
pub async fn take_pid(path: &Path) -> u32 {
    let pid = until("a process id", async || {
        fs::read_to_string(path).ok()?.strip_suffix('\n')?.parse().ok()
    })
    .await;
    fs::remove_file(path).unwrap();
    pid
}

/// A process that nobody has reaped yet is as good as gone.
pub fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub async fn dies(pid: u32) {
    until("a process to die", async || (!is_running(pid)).then_some(())).await;
}

/// It leads a process group of its own.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, |command| command)
    }

    /// `redirect` may send either stream elsewhere.
    pub fn spawn_with(
        command: &mut Command,
        redirect: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = redirect(command).process_group(0).spawn().unwrap();
        // A pipe ends only once the command has let go of it too.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Self { child, stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits for the text on either stream.
    pub async fn says(&self, text: &str) {
        until(text, async || (self.stdout() + &self.stderr()).contains(text).then_some(())).await;
    }

    pub async fn exits(&mut self) -> ExitStatus {
        until("a process to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Returns its standard output.
    pub async fn succeeds(&mut self) -> String {
        assert_eq!(self.exits().await.code(), Some(0), "{}", self.stderr());
        self.stdout()
    }

    /// Returns its standard error.
    pub async fn fails(&mut self) -> String {
        assert_eq!(self.exits().await.code(), Some(1), "{}", self.stderr());
        self.stderr()
    }

    /// Whatever its status.
    pub async fn stdout_at_exit(&mut self) -> String {
        self.exits().await;
        self.stdout()
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.peak_memory_bytes_so_far().unwrap()
    }

    /// None once it has exited.
    pub fn peak_memory_bytes_so_far(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let peak = status.split("VmHWM:").nth(1)?.split_whitespace().next()?;
        Some(peak.parse::<u64>().ok()? << 10)
    }

    /// The write that passes it kills the process.
    pub fn limit_file_size(&self, bytes: u64) {
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As a terminal's signals do, this reaches its children too.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn group_is_gone(&self) -> bool {
        test_kill_process_group(Pid::from_child(&self.child)).is_err()
    }

    /// kill -9.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A script would leave its children behind.
        if std::thread::panicking() && matches!(self.child.try_wait(), Ok(None)) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- process {} ---\n{}", self.child.id(), self.stderr());
        }
    }
}

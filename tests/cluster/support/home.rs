//! The folder that a job is run in.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Cluster, Process, allot};

pub struct Home {
    dir: TempDir,
    endpoints: Option<String>,
}

impl Home {
    /// They are `in/00` and so on.
    pub fn with_inputs(count: usize) -> Self {
        let home = Self { dir: TempDir::new().unwrap(), endpoints: None };
        (0..count)
            .for_each(|input| home.write(&format!("in/{input:02}"), &format!("input {input}")));
        home
    }

    pub fn on(self, cluster: &Cluster) -> Self {
        Self { endpoints: Some(cluster.addresses.join(",")), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = allot(arguments);
        command.current_dir(&self.dir).env_remove("ALLOT_ENDPOINTS");
        command.envs(self.endpoints.iter().map(|endpoints| ("ALLOT_ENDPOINTS", endpoints)));
        command
    }

    /// Runs with a shell script as the COMMAND.
    pub fn run(&self, arguments: &str, script: &str) -> Process {
        Process::spawn(self.command(arguments).args(["--", "sh", "-c", script]))
    }

    /// Every file in `out`, hidden ones too.
    pub fn outputs(&self) -> BTreeMap<String, String> {
        let out = self.path("out");
        let output = |entry: walkdir::DirEntry| {
            let name = entry.path().strip_prefix(&out).unwrap().to_str().unwrap().to_owned();
            Some((name, fs::read_to_string(entry.path()).ok()?))
        };
        walkdir::WalkDir::new(&out).into_iter().flatten().filter_map(output).collect()
    }

    /// The lines that COMMANDs have added to `ran` since the last call, sorted.
    pub fn take_runs(&self) -> Vec<String> {
        let text = fs::read_to_string(self.path("ran")).unwrap_or_default();
        self.write("ran", "");
        let mut lines = Vec::from_iter(text.lines().map(String::from));
        lines.sort();
        lines
    }
}

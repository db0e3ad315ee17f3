//! A folder to run commands in, and an object store that they reach.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use allot_client::{Scan, ScanOptions};

use super::store::Store;
use super::{Cluster, Home, Process};

pub struct Lake {
    pub store: Store,
    pub home: Home,
}

impl Lake {
    pub async fn start() -> Self {
        let home = Home::with_inputs(0);
        fs::create_dir(home.path("tmp")).unwrap();
        Self { store: Store::start(&std::env::temp_dir()).await, home }
    }

    pub async fn with_cluster() -> (Self, Cluster) {
        let (Self { store, home }, cluster) = tokio::join!(Self::start(), Cluster::start());
        (Self { store, home: home.on(&cluster) }, cluster)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.home.command(arguments);
        self.store.admit(&mut command).env("TMPDIR", self.home.path("tmp"));
        command
    }

    /// Runs with a shell script as the COMMAND.
    pub fn run(&self, arguments: &str, script: &str) -> Process {
        Process::spawn(self.command(arguments).args(["--", "sh", "-c", script]))
    }

    /// Starts a scan with a new id, and the built-in reader as its one replica.
    pub async fn read(&self, cluster: &Cluster, arguments: &str) -> (Scan, Process) {
        let id = fastrand::u64(..).to_string();
        let scan = cluster.client().await.start_scan(&id, ScanOptions::new(1)).await.unwrap();
        (scan, Process::spawn(&mut self.command(&format!("work {id} --replica a {arguments}"))))
    }

    /// Every object in `out`, hidden ones too.
    pub async fn outputs(&self) -> BTreeMap<String, String> {
        let objects = self.store.contents("out").await.into_iter();
        objects.map(|(name, bytes)| (name, String::from_utf8(bytes.into()).unwrap())).collect()
    }

    pub fn temporary_files(&self) -> usize {
        fs::read_dir(self.home.path("tmp")).unwrap().count()
    }
}

//! A cluster with SQL replicas. Replica `a` has its table `t` in the folder `a/t`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use allot_client::{Client, ScanState, ScanSummary};
use allot_sql::{Query, QueryOptions, RunOnReplicas};
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionConfig, SessionContext};
use serde_json::Value;

use crate::support::{Cluster, Process, until};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_allot-sql");
pub const GROUP_ROWS: usize = 1000;

/// Its partial results ride in their commits.
pub const SMALL: &str = "select count(*), sum(x) from t";
/// Its partial results are too large for that. It gives the same answer, if each row counts once.
pub const LARGE: &str =
    "select sum(n), sum(s) from (select count(*) n, sum(x) s from t group by text)";

pub struct Fleet {
    pub cluster: Cluster,
    pub client: Client,
    pub replicas: BTreeMap<String, Process>,
}

impl Fleet {
    pub async fn start() -> Self {
        Self::on(Cluster::start().await).await
    }

    pub async fn on(cluster: Cluster) -> Self {
        fs::create_dir(cluster.path("tmp")).unwrap();
        Self { client: cluster.client().await, cluster, replicas: BTreeMap::new() }
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.cluster.command_of(PROGRAM.as_ref(), arguments);
        command.env("TMPDIR", self.cluster.path("tmp"));
        command
    }

    pub fn run(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Serves each folder in the replica's own as a table.
    pub fn serve_command(&self, name: &str, arguments: &str) -> Command {
        let mut command = self.command(&format!("serve --replica {name} --jobs 1 {arguments}"));
        for folder in fs::read_dir(self.cluster.path(name)).into_iter().flatten() {
            let table = folder.unwrap().file_name().into_string().unwrap();
            command.arg(format!("--table={table}={name}/{table}"));
        }
        command
    }

    pub async fn serve(&mut self, name: &str, arguments: &str) {
        self.serve_as(name, &mut self.serve_command(name, arguments)).await;
    }

    pub async fn serve_as(&mut self, name: &str, command: &mut Command) {
        self.kill(name);
        let process = Process::spawn(command);
        process.says(" serves ").await;
        self.replicas.insert(name.into(), process);
    }

    pub fn kill(&mut self, name: &str) {
        self.replicas.remove(name);
    }

    pub fn query(&self, arguments: &str, sql: &str) -> Process {
        Process::spawn(self.command(&format!("query --format csv {arguments}")).arg(sql))
    }

    pub async fn answer(&self, arguments: &str, sql: &str) -> String {
        rows_of(&mut self.query(arguments, sql)).await
    }

    pub async fn run_explained(&self, arguments: &str, sql: &str) -> String {
        let mut command = self.command(&format!("query {arguments}"));
        Process::spawn(command.arg(format!("explain analyze {sql}"))).succeeds().await
    }

    /// Gives file `n` of table `t`, which has so many row groups, to each of the replicas named by a letter.
    pub fn give(&self, replicas: &str, n: i64, groups: i64) {
        for replica in replicas.chars() {
            let path = self.cluster.path(&format!("{replica}/t/{n}.parquet"));
            write(&path, &numbers(values_of(n, groups)));
        }
    }

    /// The scans that read tables.
    pub async fn reads(&self) -> Vec<ScanSummary> {
        let scans = self.client.scans().await.unwrap();
        scans.into_iter().filter(|scan| scan.id.starts_with("sql/read/")).collect()
    }

    pub async fn read_when(&self, holds: impl Fn(&ScanSummary) -> bool) -> ScanSummary {
        until("a read", async || self.reads().await.into_iter().find(&holds)).await
    }

    pub async fn read_is_under_way(&self) -> ScanSummary {
        self.read_when(|read| read.state == ScanState::Running && read.progress.committed_tasks > 0)
            .await
    }

    pub async fn roster(&self) -> Vec<Value> {
        let listed: Value =
            serde_json::from_str(&self.run("replicas --json").succeeds().await).unwrap();
        listed["replicas"].as_array().unwrap().clone()
    }

    /// Waits until there is no scan but the roster's, no ref, and no work or result on a replica that answers.
    pub async fn is_left_clean(&self) {
        until("the scans' end", async || {
            let scans = self.client.scans().await.unwrap();
            scans.iter().all(|scan| scan.id.starts_with("sql/replica/")).then_some(())
        })
        .await;
        assert!(self.client.storage("t").await.unwrap().holds.is_empty());
        let is_idle =
            |it: &Value| !it["error"].is_null() || (it["scans"] == 0 && it["held_bytes"] == 0);
        until("idle replicas", async || self.roster().await.iter().all(is_idle).then_some(()))
            .await;
    }

    /// Uses the library. `with_rule` is whether it adds [`RunOnReplicas`].
    pub async fn session(
        &self,
        options: QueryOptions,
        tables: &[&str],
        config: SessionConfig,
        with_rule: bool,
    ) -> (Query, SessionContext) {
        let mut state = SessionStateBuilder::new().with_config(config).with_default_features();
        if with_rule {
            state = state.with_physical_optimizer_rule(Arc::new(RunOnReplicas::default()));
        }
        let context = SessionContext::new_with_state(state.build());
        let mut query = Query::start(&self.client, options).await.unwrap();
        for &table in tables {
            context.register_table(table, query.table(table).await.unwrap()).unwrap();
        }
        (query, context)
    }
}

/// Those of a CSV answer, without its header and last line break.
pub async fn rows_of(query: &mut Process) -> String {
    query.succeeds().await.split_once('\n').unwrap().1.trim_end().into()
}

pub fn values_of(file: i64, groups: i64) -> Range<i64> {
    file * 1_000_000..file * 1_000_000 + groups * GROUP_ROWS as i64
}

/// The answer to [`SMALL`] and [`LARGE`] over files, each with its number of row groups.
pub fn totals(files: impl IntoIterator<Item = (i64, i64)>) -> String {
    let values =
        Vec::from_iter(files.into_iter().flat_map(|(file, groups)| values_of(file, groups)));
    format!("{},{}", values.len(), values.iter().sum::<i64>())
}

/// A column `x` with the values, and one `text` that spells them out at length.
pub fn numbers(values: impl IntoIterator<Item = i64> + Clone) -> RecordBatch {
    let texts =
        StringArray::from_iter_values(values.clone().into_iter().map(|x| format!("{x:060}")));
    batch([("x", Arc::new(Int64Array::from_iter_values(values))), ("text", Arc::new(texts))])
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn write(path: &Path, rows: &RecordBatch) {
    write_in_groups(path, rows, GROUP_ROWS);
}

pub fn write_in_groups(path: &Path, rows: &RecordBatch, group_rows: usize) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
}

/// What was read of a file that had only just been written is not trusted by a repeat.
pub async fn files_have_settled() {
    let written = SystemTime::now();
    let has_settled = async || (written.elapsed().ok()? > Duration::from_millis(60)).then_some(());
    until("the clock's next tick", has_settled).await;
}

/// A figure, such as `rows`, of each of a scan's readers whose name has this in it, from `EXPLAIN ANALYZE`.
pub fn figure(plan: &str, reader: &str, name: &str) -> u64 {
    let shares = plan.split("read by ").skip(1).map(|it| it.split_once(": [").unwrap());
    let of_share = |(_, share): (&str, &str)| {
        let value = share.split_once(&format!("{name}=")).unwrap().1;
        value.split(',').next().unwrap().parse::<u64>().unwrap()
    };
    shares.filter(|(who, _)| who.contains(reader)).map(of_share).sum()
}

//! Gets a worker's list of parts from the source that its flags name: a folder, globs, a file or a
//! command.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use allot_client::{Names, Part, Scan};
use allot_data::Location;
use allot_data::inputs::{Format, Hashing, Inputs, Lister, Selection, without_extension};
use allot_proto::MergeTreeName;
use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;

use super::objects::{ObjectFlags, PathOrUrl};
use super::parts_file;
use super::relay::Relay;
use super::spec::Spec;
use crate::output::note;

const OBJECT_FLAGS: [&str; 2] = ["hash_contents", "no_download"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("origin").required(true))]
pub struct Source {
    /// Holds the Parquet files in this folder and below. A row group is a mark
    #[arg(long, group = "origin", value_parser = PathOrUrl)]
    dir: Option<Location>,

    /// Holds any files, each as one task, named by its path below the glob's fixed start. Put each
    /// glob in quotes. @LIST stands for the files in a list. With no COMMAND they are read as Parquet
    #[arg(long, value_name = "GLOB", num_args = 1.., group = "origin")]
    files: Vec<OsString>,

    /// Holds the parts in this JSON Lines file (- for standard input), each like
    /// {"name": "all_1_3_1", "marks": 120, "bytes": 4000000}, with optional "checksum" and "ranges"
    #[arg(long, value_name = "FILE", group = "origin", requires = "command", conflicts_with_all = OBJECT_FLAGS)]
    parts: Option<PathBuf>,

    /// Holds the parts that this shell command prints, in the same form. It gets ALLOT_SPEC.
    /// Only its status tells a whole list from a cut one, and a pipeline's is that of its last command
    #[arg(long, value_name = "SH", group = "origin", requires = "command", conflicts_with_all = OBJECT_FLAGS)]
    parts_command: Option<String>,

    /// What the parts' names mean [default: files]
    #[arg(long)]
    names: Option<NameKind>,

    /// Joins also with no parts at all
    #[arg(long)]
    allow_empty: bool,

    #[command(flatten)]
    pub objects: ObjectFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum NameKind {
    /// Every name stands for data of its own
    Files,
    /// partition_minblock_maxblock_level[_mutation]: a merged part stands in for its sources
    MergeTree,
}

impl Source {
    pub fn names(&self) -> Names {
        match self.names {
            Some(NameKind::MergeTree) => Names::MergeTree,
            Some(NameKind::Files) | None => Names::Files,
        }
    }

    fn selection(&self) -> Option<Selection> {
        let files = Some(&self.files).filter(|files| !files.is_empty());
        self.dir.clone().map(Selection::Dir).or(files.cloned().map(Selection::Files))
    }

    /// The files that say which parts there are.
    fn lists(&self) -> Vec<PathBuf> {
        let selection = self.selection();
        let lists = selection.iter().flat_map(Selection::lists).chain(self.parts.as_deref());
        lists.map(Path::to_owned).collect()
    }

    /// A mistyped path should show now, and not once the scan has started.
    pub fn check(&self, lists_again: bool, has_command: bool) -> Result<()> {
        ensure!(
            !(has_command && self.names.is_some() && !self.files.is_empty()),
            "--names would do nothing: with a COMMAND, each of --files is a part of its own"
        );
        ensure!(
            !(lists_again && self.lists().iter().any(|path| path == "-")),
            "standard input can be read only once. With --prefix, give a file"
        );
        let path = match &self.dir {
            Some(Location::Local(dir)) => Some(dir),
            _ => self.parts.as_ref().filter(|path| *path != "-"),
        };
        if let Some(path) = path {
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(())
    }

    /// The same for a bucket. Returns whether there may be objects among the parts.
    pub async fn probe(&self, lister: &Lister) -> Result<bool> {
        let Some(selection) = self.selection() else { return Ok(false) };
        lister.probe(&selection).await
    }

    /// A list that was made before the scan held its ref may miss a file that has moved since.
    pub fn check_fits(&self, scan: &Scan) -> Result<()> {
        ensure!(
            !scan.has_ref() || self.lists().is_empty(),
            "scan {:?} has a ref, so its parts must be listed once that is held. Use --dir, a glob or \
             --parts-command instead of {}",
            scan.id(),
            if self.parts.is_some() { "--parts" } else { "a list" }
        );
        Ok(())
    }

    pub fn has_only_whole_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn lister(
        &self,
        output_dir: Option<Location>,
        has_command: bool,
        sum_column: Option<String>,
    ) -> Lister {
        let mut lister = Lister::new(match self.dir.is_none() && has_command {
            true => Format::Any,
            false => {
                Format::Parquet { sum_column, hides_extension: self.names() == Names::MergeTree }
            }
        });
        lister.hashing = self.objects.hashing(Hashing::WhereNeeded);
        (lister.allow_empty, lister.output_dir) = (self.allow_empty, output_dir);
        lister
    }

    /// `inputs` gets the files, if the parts are any.
    pub async fn list(
        &self,
        lister: &Lister,
        spec: &Spec,
        inputs: &mut Inputs,
    ) -> Result<Vec<Part>> {
        let announced = |name: &str| match self.names {
            Some(NameKind::MergeTree) => without_extension(name).to_owned(),
            _ => name.to_owned(),
        };
        let mut parts = Vec::new();
        if let Some(selection) = self.selection() {
            *inputs = lister.list(&selection).await?;
            inputs.check_footers()?;
            parts = inputs.parts();
        } else if let Some(path) = self.parts.clone() {
            let context = format!("cannot read {}", path.display());
            let bytes = spawn_blocking(move || read(&path)).await?.context(context.clone())?;
            parts = parts_file::parse(&bytes, announced).context(context)?;
        } else if let Some(command) = &self.parts_command {
            let bytes = run(command, spec).await?;
            parts = parts_file::parse(&bytes, announced)
                .context("cannot read what --parts-command printed")?;
        }
        if self.files.is_empty() || matches!(lister.format, Format::Parquet { .. }) {
            self.check_parts(&parts)?;
        }
        parts.extend(inputs.snapshot_part());
        Ok(parts)
    }

    fn check_parts(&self, parts: &[Part]) -> Result<()> {
        if parts.is_empty() {
            ensure!(
                self.allow_empty,
                "found no parts. If this replica holds none, pass --allow-empty"
            );
            return Ok(());
        }
        if let Some(nested) = parts.iter().find(|part| part.name().contains('/')) {
            // The folder would read as a partition, in which no part covers those outside it.
            ensure!(
                self.names != Some(NameKind::MergeTree),
                "{:?} is in a subfolder, and MergeTree parts must all lie in one",
                nested.name()
            );
        }
        let is_merge_tree =
            |part: &&Part| without_extension(part.name()).parse::<MergeTreeName>().is_ok();
        if let Some(part) = parts.iter().find(is_merge_tree).filter(|_| self.names.is_none()) {
            let doubt = format!(
                "{:?} reads as a MergeTree part, and a wrong guess would drop or double data. Pass \
                 --names merge-tree or --names files",
                part.name()
            );
            ensure!(
                !parts.iter().all(|part| is_merge_tree(&part)),
                "like every name here, {doubt}"
            );
            note!("warning: the names are taken for files, but {doubt}");
        }
        Ok(())
    }
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

async fn run(script: &str, spec: &Spec) -> Result<Vec<u8>> {
    let mut command = tokio::process::Command::new("sh");
    spec.give_to(&mut command).args(["-c", script]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot run --parts-command")?;
    let output = Relay::of(&mut child).until(child.wait_with_output()).await?;
    ensure!(output.status.success(), "--parts-command ended with {}", output.status);
    Ok(output.stdout)
}

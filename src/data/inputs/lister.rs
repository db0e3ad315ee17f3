//! Turns the user's folder, globs or lists into inputs.
//!
//! It first finds the files and objects, and refuses any that would count twice. Then it reads what
//! a replica must announce of each: its checksum, and for Parquet the footer, which lists the row
//! groups. A local file that is found but cannot be read is still an input, so that only its own
//! task fails.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::checksums::settled_stamp;
use super::dir::{self, Survey};
use super::fence::Fence;
use super::list_file::{self, List, Lists};
use super::objects::Finder;
use super::selection::{Selection, list_path};
use super::{Checksums, Input, Inputs, Place, glob, overlaps};
use crate::parquet::{Footer, FooterRoom, Kept};
use crate::store::{Buckets, Failure};
use crate::{Location, REQUESTS_AT_ONCE, blocking, for_each_at_once};

/// What the inputs are taken for.
#[derive(Clone, Default)]
pub enum Format {
    /// Files of one mark each.
    #[default]
    Any,
    /// Files with a mark for each row group.
    Parquet {
        /// The column that [`read_task`](crate::parquet::read_task) is to add up.
        sum_column: Option<String>,
        /// Whether the parts' names leave out `.parquet`.
        hides_extension: bool,
    },
    /// Parquet files for an engine, which needs their whole [footers](Input::metadata).
    Table,
}

impl Format {
    /// None unless the inputs have footers.
    fn kept(&self) -> Option<Kept> {
        match self {
            Self::Any => None,
            Self::Parquet { sum_column, .. } => Some(Kept::Column(sum_column.clone())),
            Self::Table => Some(Kept::All),
        }
    }
}

/// Which inputs have a hash of all their bytes as their checksum.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Hashing {
    /// Only local files that are not taken for Parquet, since they have nothing else.
    #[default]
    WhereNeeded,
    /// Every local file.
    Files,
    /// Objects too, which are fetched for it.
    All,
}

/// Lists inputs, and remembers their checksums for the next time. Clones share that memory.
#[derive(Clone, Default)]
pub struct Lister {
    /// What the inputs are taken for.
    pub format: Format,
    /// Which of them are hashed.
    pub hashing: Hashing,
    /// Those that are known.
    pub checksums: Arc<Checksums>,
    /// Without it, a folder, glob or list that gives no input is an error.
    pub allow_empty: bool,
    /// It is passed over, and inputs that its files would replace are refused.
    pub output_dir: Option<Location>,
    /// They are passed over.
    pub state_dirs: Vec<PathBuf>,
    buckets: Buckets,
    lists: Arc<Lists>,
}

impl Lister {
    /// With the default settings.
    pub fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    /// Shows a mistyped list or bucket, or wrong credentials, before it is time to list. Returns whether
    /// there may be objects among the inputs.
    pub async fn probe(&self, selection: &Selection) -> Result<bool> {
        let finder = Finder { buckets: &self.buckets, fence: &Fence::default() };
        let words = match selection {
            Selection::Dir(Location::Local(_)) => return Ok(false),
            Selection::Dir(Location::Remote(dir)) => {
                return finder.probe_folder(dir).await.map(|()| true);
            }
            Selection::Files(words) => words,
        };
        let mut buckets = BTreeSet::new();
        for word in words {
            if let Some(path) = list_path(word) {
                for (root, name) in self.read_list(path).await?.files {
                    match root {
                        Location::Remote(root) if buckets.insert(root.at("")) => {
                            _ = finder.named(&root, name).await?
                        }
                        _ => {}
                    }
                }
            } else if let Location::Remote(glob) = Location::parse(word)?
                && buckets.insert(glob.at(""))
            {
                finder.probe_glob(&glob).await?;
            }
        }
        Ok(!buckets.is_empty())
    }

    /// A file that cannot be read, or has no footer, is an input whose task fails.
    pub async fn list(&self, selection: &Selection) -> Result<Inputs> {
        self.list_after(selection, &Arc::default()).await
    }

    /// Takes the footers of a [table](Format::Table)'s unchanged files from an earlier listing.
    pub async fn list_after(&self, selection: &Selection, earlier: &Arc<Inputs>) -> Result<Inputs> {
        let fence = self.fence();
        let (mut inputs, snapshot) = match selection {
            Selection::Dir(dir) => (self.find_in_dir(dir, &fence).await?, None),
            Selection::Files(words) => self.find_files(words, &fence).await?,
        };
        let hides_extension = matches!(self.format, Format::Parquet { hides_extension: true, .. });
        inputs.iter_mut().for_each(|input| input.hides_extension = hides_extension);
        let has_many_sources = matches!(selection, Selection::Files(words) if words.len() > 1)
            || selection.lists().next().is_some();
        let (this, known) = (self.clone(), earlier.clone());
        let describe = move || {
            overlaps::sort(&mut inputs)?;
            if has_many_sources {
                overlaps::check_named_once(&inputs)?;
                overlaps::check_none_is_replaced(&inputs, this.output_dir.as_ref())?;
            }
            if this.format.kept().is_some() {
                overlaps::check_links(&inputs)?;
            }
            inputs.par_iter_mut().for_each(|input| this.describe_file(input, &known));
            anyhow::Ok(inputs)
        };
        // After a fork, rayon's global pool has no threads, and would never answer.
        let mut inputs =
            blocking(move || ThreadPoolBuilder::new().build()?.install(describe)).await?;
        self.describe_objects(&mut inputs, earlier).await?;
        self.checksums.keep_only(inputs.iter().filter_map(|input| match &input.place {
            Place::File { version, .. } => version.as_ref()?.remembered(),
            Place::Object { object, hash } => hash.map(|it| (Checksums::stamp_of(object), it)),
            Place::Key { .. } => None,
        }));
        Ok(Inputs { sorted: inputs.into_iter().map(Arc::new).collect(), snapshot })
    }

    async fn find_in_dir(&self, dir: &Location, fence: &Fence) -> Result<Vec<Input>> {
        let Survey { inputs, others, hidden } = match dir.clone() {
            Location::Remote(url) => Finder { buckets: &self.buckets, fence }.survey(&url).await?,
            Location::Local(path) => {
                let fence = fence.clone();
                blocking(move || dir::survey(&path, &fence)).await?
            }
        };
        for path in hidden {
            tracing::warn!(?path, "skipped, since its name begins with . or _");
        }
        if inputs.is_empty() && !self.allow_empty {
            let all = dir.join("**").to_string();
            let advice = match others.len() {
                count if count > 0 && !matches!(self.format, Format::Table) => {
                    format!("For its {count} other files, pass --files {all:?} in place of --dir")
                }
                _ => "If this replica holds none, pass --allow-empty".into(),
            };
            bail!("found no Parquet files in {dir}. {advice}");
        }
        if let Some(first) = others.first() {
            tracing::warn!(count = others.len(), ?first, "skipped files that are not Parquet");
        }
        Ok(inputs)
    }

    /// Also returns the snapshot that the lists name.
    async fn find_files(
        &self,
        words: &[OsString],
        fence: &Fence,
    ) -> Result<(Vec<Input>, Option<String>)> {
        let finder = Finder { buckets: &self.buckets, fence };
        let (mut inputs, mut globs, mut snapshots) = (Vec::new(), Vec::new(), BTreeSet::new());
        for word in words {
            match (list_path(word), Location::parse(word)?) {
                (Some(path), _) => {
                    let list = self.read_list(path).await?;
                    ensure!(
                        self.allow_empty || !list.files.is_empty(),
                        "the list {} names no file. If that is right, pass --allow-empty",
                        path.display()
                    );
                    snapshots.extend(list.snapshots);
                    let found = list_file::find(list.files, &finder).await;
                    inputs
                        .extend(found.with_context(|| format!("in the list {}", path.display()))?);
                }
                (None, Location::Remote(glob)) => {
                    let found = finder.glob(&glob).await?;
                    ensure!(self.allow_empty || !found.is_empty(), "no object matches {word:?}");
                    inputs.extend(found);
                }
                (None, Location::Local(_)) => globs.push(word.clone()),
            }
        }
        let (fence, allow_empty) = (fence.clone(), self.allow_empty);
        let mut found = blocking(move || glob::find_all(&globs, &fence, allow_empty)).await?;
        found.extend(inputs);
        Ok((found, list_file::joined(snapshots)?))
    }

    async fn read_list(&self, path: &Path) -> Result<List> {
        ensure!(
            !Location::parse(path)?.is_remote(),
            "a list must be a local file, or @- for standard input"
        );
        let (lists, owned) = (self.lists.clone(), path.to_owned());
        let list = blocking(move || lists.read(&owned)).await;
        list.with_context(|| {
            format!(
                "cannot read the list {} (a glob that begins with @ needs ./ before it)",
                path.display()
            )
        })
    }

    /// The hash comes first, so that a change between the two shows when the file is checked. Blocks.
    fn describe_file(&self, input: &mut Input, earlier: &Inputs) {
        let Place::File { root, version } = &mut input.place else { return };
        let path = root.join(&input.name);
        if self.hashing != Hashing::WhereNeeded || matches!(self.format, Format::Any) {
            *version = self.checksums.version_of(&path).ok();
        }
        if matches!(self.format, Format::Table) {
            input.stamp = version.map(|it| it.checksum).or_else(|| settled_stamp(&path));
            // A copy with the same bytes has another time, which its footer must have too.
            input.footer = earlier
                .footer_of(input)
                .filter(|footer| (**footer).as_ref().is_ok_and(|footer| footer.has_time_of(&path)));
        }
        if let Some(kept) = self.format.kept().filter(|_| input.footer.is_none()) {
            let footer = Footer::of_file(&path, &kept);
            input.footer = Some(footer.map_err(|error| format!("{error:#}")).into());
        }
    }

    async fn describe_objects(&self, inputs: &mut [Input], earlier: &Inputs) -> Result<()> {
        let room = FooterRoom::default();
        let describe = async |input: &mut Input| {
            let Place::Object { object, hash } = &mut input.place else { return Ok(()) };
            let object = object.clone();
            let cannot = || format!("cannot read {}", object.url());
            if self.hashing == Hashing::All {
                *hash = Some(self.checksums.hash_of(&object).await.with_context(cannot)?);
            }
            if matches!(self.format, Format::Table) {
                input.stamp = Some(hash.unwrap_or_else(|| Checksums::stamp_of(&object)));
                input.footer = earlier.footer_of(input);
            }
            if let Some(kept) = self.format.kept().filter(|_| input.footer.is_none()) {
                input.footer = match Footer::of_object(&object, kept, &room).await {
                    // A store that stays away is no fault of this object.
                    Err(error) if error.downcast_ref::<Failure>().is_some_and(|it| it.may_pass) => {
                        return Err(error.context(cannot()));
                    }
                    footer => Some(footer.map_err(|error| format!("{error:#}")).into()),
                };
            }
            Ok(())
        };
        let objects = inputs.iter_mut().filter(|input| input.object().is_some());
        for_each_at_once(objects, REQUESTS_AT_ONCE, describe).await.map(drop)
    }

    /// It also keeps out the files that this process prints to.
    fn fence(&self) -> Fence {
        let mut fence = Fence::default();
        let streams = [io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|fd| File::from(fd.try_clone_to_owned()?).metadata());
        let state = self.state_dirs.iter().map(|dir| dir.metadata());
        streams.into_iter().chain(state).flatten().for_each(|metadata| fence.exclude(&metadata));
        self.output_dir.iter().for_each(|dir| fence.exclude_outputs(dir));
        fence
    }
}

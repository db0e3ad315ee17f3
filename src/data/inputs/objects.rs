//! Finds the objects of a folder, a glob or a list in a bucket.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object_store::ObjectMeta;

use super::Input;
use super::dir::{self, Survey};
use super::fence::Fence;
use super::pattern::{Pattern, first_wildcard};
use super::tables::{self, Mark};
use crate::store::{Bucket, Buckets, Object, Purpose, Reach};
use crate::{REQUESTS_AT_ONCE, Url, for_each_at_once};

/// How Hadoop ends the name of an object that stands for a folder.
const HADOOP_FOLDER: &str = "_$folder$";

pub(super) struct Finder<'a> {
    pub buckets: &'a Buckets,
    pub fence: &'a Fence,
}

impl Finder<'_> {
    /// Fails if the store refuses the kind of request that this glob needs.
    pub async fn probe_glob(&self, glob: &Url) -> Result<()> {
        let is_key = !glob.key.is_empty() && first_wildcard(glob.key.as_bytes()).is_none();
        if is_key && self.buckets.of(glob, Purpose::Inputs)?.head(&glob.key).await?.is_some() {
            return Ok(());
        }
        self.probe_folder(&fixed_start(glob)).await
    }

    pub async fn probe_folder(&self, folder: &Url) -> Result<()> {
        self.buckets
            .of(folder, Purpose::Inputs)?
            .list(&folder.folder(), Reach::First(1), drop)
            .await
    }

    /// Its Parquet objects, by the rules of a local folder.
    pub async fn survey(&self, root: &Url) -> Result<Survey> {
        let mut survey = Survey::default();
        let is_wanted = |name: &str| {
            let hidden = name.split('/').position(dir::is_bookkeeping);
            if let Some(at) = hidden.filter(|_| dir::has_extension(name)) {
                let path = Vec::from_iter(name.split('/').take(at + 1)).join("/");
                survey.hidden.insert(root.join(&path).to_string());
            }
            hidden.is_none()
        };
        let sniff = async |input: Input| {
            let is_parquet = match input.object() {
                _ if dir::has_extension(&input.name) => true,
                Some(object) if object.bytes >= dir::MAGIC_BYTES => {
                    let beginning = object.read(0..dir::MAGIC_BYTES).await;
                    dir::is_magic(
                        &beginning.with_context(|| format!("cannot read {}", object.url()))?,
                    )
                }
                _ => false,
            };
            Ok((input, is_parquet))
        };
        let found = self.list(root, "", Reach::All, is_wanted).await?;
        for (input, is_parquet) in for_each_at_once(found, REQUESTS_AT_ONCE, sniff).await? {
            match is_parquet {
                true => survey.inputs.push(input),
                false => survey.others.push(input.location().to_string()),
            }
        }
        Ok(survey)
    }

    pub async fn glob(&self, glob: &Url) -> Result<Vec<Input>> {
        let (bucket, root) = (self.buckets.of(glob, Purpose::Inputs)?, fixed_start(glob));
        let rest = glob.below(&root).unwrap_or_default();
        let Some(literal_bytes) = first_wildcard(rest.as_bytes()) else {
            return self.literal(&bucket, glob).await;
        };
        // A key such as `[1].txt` names itself.
        if !rest.contains('*') && bucket.head(&glob.key).await.is_ok_and(|it| it.is_some()) {
            return self.literal(&bucket, glob).await;
        }
        let pattern = Pattern::parse(rest)?;
        let reach = if pattern.depth == 1 { Reach::OneLevel } else { Reach::All };
        // Azure's client drops a key that is all of the prefix.
        let start = &rest[..rest.floor_char_boundary(literal_bytes.saturating_sub(1))];
        self.list(&root, start, reach, |name| pattern.matches(name)).await
    }

    async fn literal(&self, bucket: &Arc<Bucket>, url: &Url) -> Result<Vec<Input>> {
        let (folder, name) = url.key.rsplit_once('/').unwrap_or(("", &url.key));
        let found = if name.is_empty() { None } else { bucket.head(&url.key).await? };
        let Some(found) = found else {
            let mut holds_more = false;
            bucket.list(&url.folder(), Reach::First(1), |_| holds_more = true).await?;
            let all = url.join("**").to_string();
            ensure!(!holds_more, "{url} is a folder. For all objects in it, give {all:?}");
            return Ok(Vec::new());
        };
        tables::check_above(bucket, &url.at(folder)).await?;
        self.fence.check_objects(&url.at(folder), [name].into_iter())?;
        Ok(vec![Input::of_object(Object::new(bucket, found)?, name.into())])
    }

    /// One of a list, which has to be there.
    pub async fn named(&self, root: &Url, name: String) -> Result<Input> {
        let (bucket, url) = (self.buckets.of(root, Purpose::Inputs)?, root.join(&name));
        self.fence.check_objects(root, [&*name].into_iter())?;
        ensure!(!self.fence.excludes_object(root, &name), "{url} lies among the outputs");
        let found = bucket
            .head(&url.key)
            .await?
            .with_context(|| format!("{:?} does not exist", url.to_string()))?;
        Ok(Input::of_object(Object::new(&bucket, found)?, name))
    }

    /// The wanted objects whose names below `root` begin with `start`. It refuses those of a table.
    async fn list(
        &self,
        root: &Url,
        start: &str,
        reach: Reach,
        mut is_wanted: impl FnMut(&str) -> bool,
    ) -> Result<Vec<Input>> {
        let (bucket, folder) = (self.buckets.of(root, Purpose::Inputs)?, root.folder());
        let (mut found, mut empty, mut marks) = (BTreeMap::new(), Vec::new(), HashMap::new());
        let take = |object: ObjectMeta| {
            let key = object.location.as_ref();
            marks.extend(Mark::in_key(key).map(|(table, mark)| (table.to_owned(), mark)));
            let name = key.strip_prefix(&folder).filter(|it| !self.fence.excludes_object(root, it));
            let name = name.filter(|name| is_wanted(name));
            match name.map(String::from) {
                Some(name) if object.size > 0 => _ = found.insert(name, object),
                name => empty.extend(name.filter(|name| !name.ends_with(HADOOP_FOLDER))),
            }
        };
        bucket.list(&(folder.clone() + start), reach, take).await?;
        tables::check_above(&bucket, root).await?;

        // The library lists the marker `a/` of a folder as `a`. Some tools also call it so.
        let holds_more = |name: &String| {
            let within = format!("{name}/");
            found.range(within.clone()..).next().is_some_and(|(next, _)| next.starts_with(&within))
        };
        empty.retain(|name| !holds_more(name));
        let look = async |name: String| {
            Ok(bucket.head(&(folder.clone() + &name)).await?.map(|object| (name, object)))
        };
        found.extend(for_each_at_once(empty, REQUESTS_AT_ONCE, look).await?.into_iter().flatten());

        self.fence.check_objects(root, found.keys().map(String::as_str))?;
        let input = |(name, object): (String, ObjectMeta)| {
            let key = object.location.as_ref();
            let mut above = key.match_indices('/').map(|(at, _)| &key[..=at]);
            match above.find_map(|table| Some((table, marks.get(table)?))) {
                Some((table, mark)) => Err(mark.refusal(root.at(table.trim_end_matches('/')))),
                None => Ok(Input::of_object(Object::new(&bucket, object)?, name)),
            }
        };
        found.into_iter().map(input).collect()
    }
}

/// The folders before the first wildcard.
pub(super) fn fixed_start(glob: &Url) -> Url {
    let fixed = &glob.key[..first_wildcard(glob.key.as_bytes()).unwrap_or(glob.key.len())];
    glob.at(fixed.rsplit_once('/').map_or("", |(folders, _)| folders))
}

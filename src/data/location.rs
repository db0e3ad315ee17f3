//! Where data lies: at a path, or under a key in a bucket.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

/// A file or a folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    /// On this machine.
    Local(PathBuf),
    /// In an object store.
    Remote(Url),
}

/// It reads `s3://BUCKET/KEY`, or so with `gs` or `az`. The key is as typed: nothing in it is decoded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Url {
    pub(crate) cloud: Cloud,
    pub(crate) bucket: String,
    /// It has no `/` at its end.
    pub(crate) key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cloud {
    Amazon,
    Google,
    Azure,
}

const SCHEMES: [(&str, Cloud); 3] =
    [("s3", Cloud::Amazon), ("gs", Cloud::Google), ("az", Cloud::Azure)];

impl Location {
    /// No error repeats a URL, which may hold a secret.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
        let (text, lossy) = (text.as_ref(), text.as_ref().to_string_lossy());
        let is_scheme =
            |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric());
        let Some((scheme, rest)) = lossy.split_once("://").filter(|(it, _)| is_scheme(it)) else {
            return Ok(Self::Local(text.into()));
        };
        text.to_str().context("a URL is not UTF-8")?;
        let Some(&(_, cloud)) = SCHEMES.iter().find(|(it, _)| it.eq_ignore_ascii_case(scheme))
        else {
            bail!("{scheme}:// is not supported. Give a path, or an s3://, gs:// or az:// URL");
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-$".contains(&byte);
        let is_signed = key.split(['?', '&']).skip(1).any(|field| {
            let name = field.split_once('=').map(|(name, _)| name.to_ascii_lowercase());
            name.is_some_and(|name| name == "sig" || name.ends_with("signature"))
        });
        ensure!(
            !bucket.is_empty() && bucket.bytes().all(is_plain) && !is_signed,
            "a URL must read {scheme}://BUCKET/KEY, with no wildcard in the bucket's name. \
             Credentials and endpoints go in environment variables"
        );
        Ok(Self::Remote(Url {
            cloud,
            bucket: bucket.into(),
            key: key.trim_end_matches('/').into(),
        }))
    }

    /// What has this name within it.
    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(name)),
            Self::Remote(url) => Self::Remote(url.join(name)),
        }
    }

    /// Whether it is in an object store.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }
}

impl Url {
    pub(crate) fn at(&self, key: &str) -> Self {
        Self { cloud: self.cloud, bucket: self.bucket.clone(), key: key.into() }
    }

    pub(crate) fn join(&self, name: &str) -> Self {
        self.at(&(self.folder() + name))
    }

    /// How the keys within it begin. So `t` does not hold `t2`.
    pub(crate) fn folder(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }

    /// Its key below `folder`, which is empty if it is that folder.
    pub(crate) fn below(&self, folder: &Self) -> Option<&str> {
        match (self.cloud, &self.bucket) == (folder.cloud, &folder.bucket) {
            true if self.key == folder.key => Some(""),
            true => self.key.strip_prefix(&folder.folder()),
            false => None,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(url) => url.fmt(f),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, _) = SCHEMES.iter().find(|(_, it)| *it == self.cloud).ok_or(fmt::Error)?;
        write!(f, "{scheme}://{}/{}", self.bucket, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_as_it_is_typed() {
        for (text, joined) in [
            ("s3://b", "s3://b/x"),
            ("S3://b/t/", "s3://b/t/x"),
            ("gs://b/a%2Fb c#?", "gs://b/a%2Fb c#?/x"),
            ("./az://b", "./az://b/x"),
        ] {
            assert_eq!(Location::parse(text).unwrap().join("x").to_string(), joined);
        }
    }

    #[test]
    fn a_url_with_a_secret_is_refused_and_not_repeated() {
        for text in [
            "s3://id:hunter2@b/t",
            "s3://id:hunter2/x@b/t",
            "az://b/t?sv=1&sig=hunter2",
            "s3://b/t?X-Amz-Signature=hunter2",
            "https://b/t?hunter2",
        ] {
            assert!(!format!("{:#}", Location::parse(text).unwrap_err()).contains("hunter2"));
        }
    }
}

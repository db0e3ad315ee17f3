//! Writing to a bucket: small objects at once, and others as uploads that show only when completed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::multipart::PartId;
use object_store::path::Path as Key;
use object_store::signer::{SignedUrlOptions, Signer};
use serde::Deserialize;

use super::failure::Refusal;
use super::{Bucket, parse_key, unless_missing};

const LISTING_TIME: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Unfinished {
    #[serde(default, rename = "Upload")]
    uploads: Vec<UnfinishedUpload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct UnfinishedUpload {
    key: String,
    upload_id: String,
}

impl Bucket {
    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        let path = parse_key(key)?;
        let put = self.ask(|| self.client.objects.put(&path, bytes.clone().into())).await;
        put.map(drop).with_context(|| self.cannot("write", key))
    }

    /// All of a small object, if it is there.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let path = &parse_key(key)?;
        let got = self.ask(|| async { self.client.objects.get(path).await?.bytes().await }).await;
        unless_missing(got).with_context(|| self.cannot("read", key))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let path = parse_key(key)?;
        let deleted = self.ask(|| self.client.objects.delete(&path)).await;
        unless_missing(deleted).map(drop).with_context(|| self.cannot("remove", key))
    }

    /// Returns its id, and whether a request that went unanswered may have begun another.
    pub async fn begin_upload(&self, key: &str) -> Result<(String, bool)> {
        let (path, has_asked) = (&parse_key(key)?, AtomicBool::new(false));
        let begin = || async {
            let is_repeated = has_asked.swap(true, Ordering::Relaxed);
            Ok((self.client.uploads.create_multipart(path).await?, is_repeated))
        };
        self.ask(begin).await.with_context(|| self.cannot("write", key))
    }

    /// Returns what the store calls that piece.
    pub async fn upload(&self, key: &str, id: &str, index: usize, bytes: Bytes) -> Result<String> {
        let (path, id) = (parse_key(key)?, id.to_owned());
        let put =
            self.ask(|| self.client.uploads.put_part(&path, &id, index, bytes.clone().into()));
        Ok(put.await.with_context(|| self.cannot("write", key))?.content_id)
    }

    /// Returns false if the upload is gone, which it also is once it has been completed.
    pub async fn complete_upload(&self, key: &str, id: &str, pieces: &[String]) -> Result<bool> {
        let (path, id) = (parse_key(key)?, id.to_owned());
        let pieces = Vec::from_iter(pieces.iter().map(|it| PartId { content_id: it.clone() }));
        match self.ask(|| self.client.uploads.complete_multipart(&path, &id, pieces.clone())).await
        {
            Ok(_) => Ok(true),
            Err(failure) if failure.is_missing() => Ok(false),
            Err(failure) if matches!(&*failure.code, "InvalidBlockList" | "InvalidPart") => {
                Ok(false)
            }
            Err(failure) => Err(failure).with_context(|| self.cannot("publish", key)),
        }
    }

    pub async fn abort_upload(&self, key: &str, id: &str) -> Result<()> {
        let (path, id) = (parse_key(key)?, id.to_owned());
        let aborted = self.ask(|| self.client.uploads.abort_multipart(&path, &id)).await;
        unless_missing(aborted).map(drop).with_context(|| self.cannot("abort an upload to", key))
    }

    /// The ids of a key's uploads that are neither completed nor aborted. Only S3 is asked.
    pub async fn unfinished_uploads(&self, key: &str) -> Result<Vec<String>> {
        let Some(amazon) = &self.client.amazon else { return Ok(Vec::new()) };
        let cannot = || self.cannot("list the unfinished uploads to", key);
        let reply = self.ask(|| list_uploads(amazon, key)).await.with_context(cannot)?;
        let Unfinished { uploads } = quick_xml::de::from_str(&reply).with_context(cannot)?;
        Ok(uploads.into_iter().filter(|it| it.key == key).map(|it| it.upload_id).collect())
    }

    fn cannot(&self, deed: &str, key: &str) -> String {
        format!("cannot {deed} {}", self.root.at(key))
    }
}

/// The library has no call for this, but it signs one.
async fn list_uploads(amazon: &AmazonS3, key: &str) -> object_store::Result<String> {
    let query = SignedUrlOptions::new().with_query([("uploads", ""), ("prefix", key)]);
    let url =
        amazon.signed_url_opts(reqwest::Method::GET, &Key::ROOT, LISTING_TIME, &query).await?;
    let ask = async {
        let reply =
            reqwest::Client::builder().timeout(LISTING_TIME).build()?.get(url).send().await?;
        reqwest::Result::Ok((reply.status(), reply.text().await?))
    };
    let source: Box<dyn std::error::Error + Send + Sync> = match ask.await {
        Ok((status, body)) if status.is_success() => return Ok(body),
        Ok((status, body)) => Refusal(status, body).into(),
        Err(error) => HttpError::new(HttpErrorKind::Request, error.without_url()).into(),
    };
    Err(object_store::Error::Generic { store: "S3", source })
}

//! What went wrong with a request, in words that are safe to show.
//!
//! The library's own messages have whole URLs and replies, and S3 repeats a request's credentials in
//! its reply. So only chosen pieces are taken from them.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};
use serde::Deserialize;

use crate::location::Cloud;

pub(super) const KEY_RULE: &str =
    "a key may have no control character, and no piece between slashes that is empty, . or ..";
/// S3 sends these also with a status that is final otherwise.
const PASSING_CODES: [&str; 5] =
    ["InternalError", "OperationAborted", "RequestTimeout", "ServiceUnavailable", "SlowDown"];
/// A shorter value is no secret, and would match parts of words.
const LEAST_SECRET_BYTES: usize = 8;

#[derive(Debug)]
pub(crate) struct Failure {
    /// That of the reply, if one came.
    pub status: Option<u16>,
    pub code: String,
    pub may_pass: bool,
    pub(super) cause: String,
    advice: Option<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply {
    code: String,
    message: String,
}

/// A reply to a request that the library has no call for.
#[derive(Debug, thiserror::Error)]
#[error("the store answered {0}")]
pub(super) struct Refusal(pub reqwest::StatusCode, pub String);

impl Failure {
    pub(super) fn of(error: &object_store::Error, cloud: Cloud) -> Self {
        let request = find::<RetryError>(error);
        let answer = request.and_then(|it| Some((it.status()?, it.body().unwrap_or_default())));
        let answer = answer.or(find::<Refusal>(error).map(|it| (it.0, it.1.as_str())));
        let failure = match answer {
            Some((status, body)) => Self::of_reply(status, body, cloud),
            None => Self::without_reply(error, request.and_then(host_of), cloud),
        };
        Self { cause: without_secrets(failure.cause), ..failure }
    }

    pub(super) fn of_silence(time: Duration, cloud: Cloud) -> Self {
        let (cause, advice) = (format!("no answer in {time:?}"), Some(advice(cloud)));
        Self { status: None, code: String::new(), may_pass: true, cause, advice }
    }

    fn of_reply(status: reqwest::StatusCode, body: &str, cloud: Cloud) -> Self {
        let Reply { code, message } = quick_xml::de::from_str(body).unwrap_or_default();
        let may_pass = matches!(status.as_u16(), 408 | 429 | 500 | 502..)
            || PASSING_CODES.contains(&code.as_str());
        let mut cause = format!("the store answered {status}");
        if !code.is_empty() {
            let message = message.lines().next().unwrap_or_default().trim_end_matches('.');
            cause += &format!(", {code}: {message}");
        }
        let advice = matches!(status.as_u16(), 300..=403).then(|| advice(cloud));
        Self { status: Some(status.as_u16()), code, may_pass, cause, advice }
    }

    fn without_reply(error: &object_store::Error, host: Option<String>, cloud: Cloud) -> Self {
        let kind = find::<HttpError>(error).map(HttpError::kind);
        let may_pass = kind.is_some_and(|kind| kind != HttpErrorKind::InvalidRequest);
        let root = causes(error).last().map(ToString::to_string).unwrap_or_default();
        let (cause, advice) = match (error, host) {
            (object_store::Error::InvalidPath { source }, _) => {
                (format!("{source}. Rename it, since {KEY_RULE}"), None)
            }
            (_, Some(host)) if may_pass => {
                (format!("no answer from {host}: {root}"), Some(advice(cloud)))
            }
            _ => (root, Some(advice(cloud))),
        };
        Self { status: None, code: String::new(), may_pass, cause, advice }
    }

    /// Whether the object or the upload is not there, though its bucket may be.
    pub fn is_missing(&self) -> bool {
        self.status == Some(404) && !matches!(&*self.code, "NoSuchBucket" | "ContainerNotFound")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.advice.iter().try_for_each(|advice| write!(f, ". {advice}"))
    }
}

impl Error for Failure {}

fn advice(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::Amazon => {
            "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL. The \
             profiles in ~/.aws are not read"
        }
        Cloud::Google => "Check GOOGLE_APPLICATION_CREDENTIALS",
        Cloud::Azure => {
            "Check AZURE_STORAGE_ACCOUNT, and AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN"
        }
    }
}

fn causes<'a>(error: &'a object_store::Error) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |&error| error.source())
}

fn find<T: Error + 'static>(error: &object_store::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// Only its text tells where a request went, which may be to the source of the credentials.
fn host_of(request: &RetryError) -> Option<String> {
    let text = request.to_string();
    let url = text.split(' ').find_map(|word| reqwest::Url::parse(word).ok())?;
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}

fn without_secrets(text: String) -> String {
    let is_secret = |name: &str| {
        ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|cloud| name.starts_with(cloud))
            && ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
    };
    std::env::vars_os().fold(text, |text, (name, value)| {
        match (name.to_string_lossy(), value.to_string_lossy().trim()) {
            (name, value) if is_secret(&name) && value.len() >= LEAST_SECRET_BYTES => {
                text.replace(value, &format!("${name}"))
            }
            _ => text,
        }
    })
}

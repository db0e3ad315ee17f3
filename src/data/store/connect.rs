//! Makes a bucket's client from its cloud's environment variables.

use std::sync::Arc;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientConfigKey, ObjectStore, Result, RetryConfig};

use crate::location::{Cloud, Url};

/// A read that runs out of time goes on from where it was, but a write starts again. So a write has longer.
const WRITE_TIMEOUT: &str = "5m";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Inputs,
    Outputs,
}

pub(super) struct Client {
    pub objects: Arc<dyn ObjectStore>,
    pub lists: Arc<dyn PaginatedListStore>,
    pub uploads: Arc<dyn MultipartStore>,
    pub amazon: Option<AmazonS3>,
}

impl Client {
    pub fn new(root: &Url, purpose: Purpose) -> Result<Self> {
        // It fails if the program has chosen a provider, which will do as well.
        #[allow(deprecated, reason = "the coordinators' TLS uses ring too")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // `Bucket::ask` does the retrying, also for outages that last longer than a signature.
        let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        Ok(match root.cloud {
            Cloud::Amazon => {
                let mut builder = AmazonS3Builder::from_env().with_retry(once);
                let endpoint = (builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint))
                    .or(builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
                for (key, value) in defaults("AWS", endpoint, purpose) {
                    builder = builder.with_config(AmazonS3ConfigKey::Client(key), value);
                }
                let store = builder
                    .with_disable_bulk_delete(true)
                    .with_bucket_name(&root.bucket)
                    .build()?;
                Self { amazon: Some(store.clone()), ..Self::of(store) }
            }
            Cloud::Google => {
                let mut builder = GoogleCloudStorageBuilder::from_env().with_retry(once);
                for (key, value) in defaults("GOOGLE", None, purpose) {
                    builder = builder.with_config(GoogleConfigKey::Client(key), value);
                }
                Self::of(
                    builder
                        .with_disable_bulk_delete(true)
                        .with_bucket_name(&root.bucket)
                        .build()?,
                )
            }
            Cloud::Azure => {
                let mut builder = MicrosoftAzureBuilder::from_env().with_retry(once);
                // Azure's own tools know these two by shorter names.
                for (name, key) in [
                    ("AZURE_STORAGE_ACCOUNT", AzureConfigKey::AccountName),
                    ("AZURE_STORAGE_KEY", AzureConfigKey::AccessKey),
                ] {
                    if let (Ok(value), None) = (std::env::var(name), builder.get_config_value(&key))
                    {
                        builder = builder.with_config(key, value);
                    }
                }
                let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint);
                for (key, value) in defaults("AZURE", endpoint, purpose) {
                    builder = builder.with_config(AzureConfigKey::Client(key), value);
                }
                Self::of(builder.with_container_name(&root.bucket).build()?)
            }
        })
    }

    fn of(store: impl ObjectStore + PaginatedListStore + MultipartStore) -> Self {
        let store = Arc::new(store);
        Self { objects: store.clone(), lists: store.clone(), uploads: store, amazon: None }
    }
}

/// The settings that differ from the library's, unless a variable of the user's gives them.
fn defaults(
    prefix: &str,
    endpoint: Option<String>,
    purpose: Purpose,
) -> impl Iterator<Item = (ClientConfigKey, &'static str)> {
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    let settings = [
        is_plain.then_some((ClientConfigKey::AllowHttp, "true")),
        (purpose == Purpose::Outputs).then_some((ClientConfigKey::Timeout, WRITE_TIMEOUT)),
    ];
    settings.into_iter().flatten().filter(move |(key, _)| {
        std::env::var_os(format!("{prefix}_{}", key.as_ref().to_uppercase())).is_none()
    })
}

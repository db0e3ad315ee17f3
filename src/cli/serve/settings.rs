//! A coordinator's settings, as a file, the environment or flags give them.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use allot_server::Config;
use allot_transport as transport;
use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

use crate::logs;

/// Above this, the fixed deadlines of calls between nodes would run out first.
const ELECTION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(5);

#[derive(clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A number that no other node of the cluster has, or ever had [default: the data directory's, or
    /// for a new directory a random one]
    #[arg(long, env = "ALLOT_ID", value_name = "N")]
    id: Option<u64>,

    /// Where the node keeps its data
    #[arg(long, env = "ALLOT_DATA_DIR", value_name = "DIR")]
    data_dir: Option<Folder>,

    /// Serves clients and other coordinators here
    #[arg(long, env = "ALLOT_LISTEN", value_name = "HOST:PORT")]
    listen: Option<Address>,

    /// Where others reach the node [default: where it listens]
    #[arg(long, env = "ALLOT_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<Advertised>,

    /// Serves the status page, metrics and probes here [default: loopback, 100 above the main port]
    #[arg(long, env = "ALLOT_HTTP_LISTEN", value_name = "HOST:PORT")]
    http_listen: Option<Address>,

    /// Serves only /livez and /readyz here, to anybody and in plain text [default: nowhere]
    #[arg(long, env = "ALLOT_PROBE_LISTEN", value_name = "HOST:PORT")]
    probe_listen: Option<Address>,

    /// Raise it for a slow network or disk. A failover takes up to twice this [default: 400ms]
    #[arg(long, env = "ALLOT_ELECTION_TIMEOUT", value_name = "TIME")]
    election_timeout: Option<ElectionTimeout>,

    /// A snapshot is due after this many log entries [default: 100000]
    #[arg(long, env = "ALLOT_SNAPSHOT_ENTRIES", value_name = "N")]
    snapshot_entries: Option<NonZeroU64>,

    /// A snapshot is also due after this much log [default: 64MiB]
    #[arg(long, env = "ALLOT_SNAPSHOT_BYTES", value_name = "SIZE")]
    #[serde(default, deserialize_with = "size")]
    snapshot_bytes: Option<ByteSize>,

    /// Keeps the cluster from rising above this version of the rules, so that nodes can step back
    #[arg(long, env = "ALLOT_HOLD_RULES", value_name = "VERSION")]
    hold_rules: Option<NonZeroU32>,

    /// Logs a hash of the whole ledger every 32 entries, by which tests compare nodes
    #[arg(long, env = "ALLOT_LOG_DIGESTS", hide = true)]
    #[serde(skip)]
    log_digests: bool,

    /// [default: text]
    #[arg(long, env = "ALLOT_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<logs::Format>,

    // The flags for these two are common to all commands.
    #[arg(skip)]
    pub tls_dir: Option<PathBuf>,
    #[arg(skip)]
    pub insecure: Option<bool>,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        let text = allot_data::text::decode(&std::fs::read(path)?)?;
        let mut file: Self = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow!("line {line}: {}", error.message())
        })?;
        // Otherwise a start from another directory would find no data, and make a new, empty node.
        let beside = |dir: PathBuf| path.parent().unwrap_or(path).join(dir);
        file.data_dir = file.data_dir.map(|dir| Folder(beside(dir.0)));
        file.tls_dir = file.tls_dir.map(beside);
        Ok(file)
    }

    pub fn over(self, file: Self) -> Self {
        Self {
            id: self.id.or(file.id),
            data_dir: self.data_dir.or(file.data_dir),
            listen: self.listen.or(file.listen),
            advertise: self.advertise.or(file.advertise),
            http_listen: self.http_listen.or(file.http_listen),
            probe_listen: self.probe_listen.or(file.probe_listen),
            election_timeout: self.election_timeout.or(file.election_timeout),
            snapshot_entries: self.snapshot_entries.or(file.snapshot_entries),
            snapshot_bytes: self.snapshot_bytes.or(file.snapshot_bytes),
            hold_rules: self.hold_rules.or(file.hold_rules),
            log_digests: self.log_digests,
            log_format: self.log_format.or(file.log_format),
            tls_dir: self.tls_dir.or(file.tls_dir),
            insecure: self.insecure.or(file.insecure),
        }
    }

    pub fn into_config(self) -> Result<Config> {
        let missing =
            |key| format!("`{key}` is not set. Put it in the --config file, or give its flag");
        let mut config = Config::new(
            self.id,
            self.data_dir.context(missing("data_dir"))?.0,
            self.listen.context(missing("listen"))?.0,
        );
        config.advertise = self.advertise.map(|address| address.0);
        config.http_listen = self.http_listen.map(|address| address.0);
        config.probe_listen = self.probe_listen.map(|address| address.0);
        config.tls_dir = self.tls_dir;
        config.insecure = self.insecure.unwrap_or(config.insecure);
        config.election_timeout =
            self.election_timeout.map_or(config.election_timeout, |time| time.0);
        config.snapshot_entries = self.snapshot_entries.map_or(config.snapshot_entries, Into::into);
        config.snapshot_bytes = self.snapshot_bytes.unwrap_or(config.snapshot_bytes);
        config.hold_rules = self.hold_rules.map(Into::into);
        config.log_digests = self.log_digests;
        config.dropped_log_lines = logs::dropped_lines();
        Ok(config)
    }
}

/// bytesize's own error does not say what it expects.
fn size<'de, D: Deserializer<'de>>(value: D) -> Result<Option<ByteSize>, D::Error> {
    Option::deserialize(value).map_err(|_| de::Error::custom(r#"expected a size, such as "64MiB""#))
}

/// A value that is checked as it is read, from a flag or from a file, so that an error has its place.
macro_rules! checked {
    ($name:ident($inner:ty), |$text:ident| $parse:expr) => {
        #[derive(Clone, Deserialize)]
        #[serde(try_from = "String")]
        struct $name($inner);

        impl FromStr for $name {
            type Err = anyhow::Error;

            fn from_str($text: &str) -> Result<Self> {
                Ok(Self($parse))
            }
        }

        impl TryFrom<String> for $name {
            type Error = anyhow::Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }
    };
}

checked!(Folder(PathBuf), |text| {
    ensure!(!text.is_empty(), "the path is empty");
    text.into()
});

checked!(Address(String), |text| {
    let uri = transport::uri(text.trim());
    ensure!(uri.is_some(), "{text:?} is not host:port, as in host1:7400 or [::1]:7400");
    text.trim().into()
});

checked!(Advertised(String), |text| {
    let address = text.parse::<Address>()?.0;
    let is_wild = address.parse::<std::net::SocketAddr>().is_ok_and(|at| at.ip().is_unspecified());
    ensure!(!is_wild && !address.ends_with(":0"), "nobody can connect to {address}");
    address
});

checked!(ElectionTimeout(Duration), |text| {
    let time = humantime::parse_duration(text)?;
    let (least, most) = ELECTION_TIMEOUTS.into_inner();
    ensure!(
        ELECTION_TIMEOUTS.contains(&time),
        "the election timeout must be from {least:?} to {most:?}"
    );
    time
});

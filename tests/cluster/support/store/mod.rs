//! MinIO, a real S3 server, on loopback. The benchmarks use it too.

mod front;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer};
use object_store::client::{HttpConnector, HttpRequest, ReqwestConnector};
use object_store::path::Path as Key;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

pub use front::{Fate, Front};

pub const KEY_ID: &str = "dummy-key-id";
pub const SECRET: &str = "dummy-secret-7f3a";
const REGION: &str = "us-east-1";
const START_TIME: Duration = Duration::from_secs(60);

/// It has the bucket `lake`.
pub struct Store {
    /// What commands reach it through. Its own methods go past that.
    pub front: Front,
    address: String,
    bucket: AmazonS3,
    server: Child,
    dir: TempDir,
}

impl Store {
    pub async fn start(parent: &Path) -> Self {
        #[allow(deprecated, reason = "as in the product")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // An address of its own, so that no other socket takes its port.
        let [a, b] = [0; 2].map(|_| fastrand::u8(1..255));
        let address = TcpListener::bind(format!("127.250.{a}.{b}:0")).unwrap().local_addr();
        let (address, dir) = (address.unwrap().to_string(), TempDir::new_in(parent).unwrap());
        let bucket = AmazonS3Builder::new()
            .with_endpoint(format!("http://{address}"))
            .with_allow_http(true)
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(SECRET)
            .with_bucket_name("lake");
        let (server, front) = (serve(&address, dir.path()), Front::new(address.clone()));
        let (store, began) =
            (Self { front, address, bucket: bucket.build().unwrap(), server, dir }, Instant::now());
        while store.request("PUT", "/lake", "").await.is_none() {
            let log = fs::read_to_string(store.dir.path().join("log")).unwrap();
            assert!(
                began.elapsed() < START_TIME,
                "MinIO did not start. Run `make setup-minio`\n{log}"
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        store
    }

    /// Gives a command the store's variables, and none of any real cloud's.
    pub fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let is_clouds = |name: &OsString| {
            ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        };
        std::env::vars_os()
            .filter(|(name, _)| is_clouds(name))
            .for_each(|(name, _)| _ = command.env_remove(name));
        command
            .env("AWS_ENDPOINT_URL", format!("http://{}", self.front.address))
            .env("AWS_ACCESS_KEY_ID", KEY_ID)
            .env("AWS_SECRET_ACCESS_KEY", SECRET)
            .env("AWS_REGION", REGION)
    }

    /// For what the library has no call for. None unless it succeeds.
    pub async fn request(&self, method: &str, path: &str, body: &str) -> Option<String> {
        let mut request = HttpRequest::new(Bytes::from(body.to_owned()).into());
        *request.method_mut() = method.parse().unwrap();
        *request.uri_mut() = format!("http://{}{path}", self.address).parse().unwrap();
        request.headers_mut().insert("content-length", body.len().into());
        let credential = self.bucket.credentials().get_credential().await.unwrap();
        AwsAuthorizer::new(&credential, "s3", REGION).try_authorize(&mut request, None).unwrap();
        let client =
            ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
        let reply =
            client.unwrap().execute(request).await.ok().filter(|it| it.status().is_success())?;
        Some(String::from_utf8(reply.into_body().bytes().await.ok()?.into()).unwrap())
    }

    pub async fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        self.bucket.put(&Key::parse(key).unwrap(), bytes.into().into()).await.unwrap();
    }

    pub async fn put_all(&self, objects: impl IntoIterator<Item = (String, Bytes)>) {
        let put = async |(key, bytes): (String, Bytes)| self.put(&key, bytes).await;
        stream::iter(objects).for_each_concurrent(8, put).await;
    }

    /// Makes copies that take no room, as hard links on the server's disk.
    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn link_copies(&self, key: &str, copies: impl Iterator<Item = String>) {
        for copy in copies {
            let mut link = Command::new("cp");
            link.args(["-al", key, &copy]).current_dir(self.dir.path().join("data/lake"));
            assert!(link.status().unwrap().success());
        }
    }

    pub async fn delete(&self, key: &str) {
        self.bucket.delete(&Key::parse(key).unwrap()).await.unwrap();
    }

    /// Every object in the folder, hidden ones too, by its name there.
    pub async fn contents(&self, folder: &str) -> BTreeMap<String, Bytes> {
        let read = async |object: object_store::ObjectMeta| {
            let name = object.location.as_ref()[folder.len() + 1..].to_owned();
            match self.bucket.get(&object.location).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                got => Ok(Some((name, got?.bytes().await?))),
            }
        };
        let listing = self.bucket.list(Some(&Key::parse(folder).unwrap()));
        listing.try_filter_map(read).try_collect().await.unwrap()
    }

    /// As the server's own disk shows them. It leaves the folders of some that have ended.
    pub fn unfinished_uploads(&self) -> usize {
        let keys = fs::read_dir(self.dir.path().join("data/.minio.sys/multipart")).unwrap();
        let uploads = keys.flatten().flat_map(|key| fs::read_dir(key.path())).flatten().flatten();
        uploads.filter(|upload| upload.path().join("xl.meta").exists()).count()
    }

    /// kill -9.
    pub fn stop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.server), Signal::KILL);
        _ = self.server.wait();
    }

    pub fn start_again(&mut self) {
        self.server = serve(&self.address, self.dir.path());
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if matches!(self.server.try_wait(), Ok(None)) {
            self.stop();
        }
    }
}

fn serve(address: &str, dir: &Path) -> Child {
    let log = File::create(dir.join("log")).unwrap();
    // It ends with its standard input, so that a killed test leaves no server behind.
    let script = r#"exec 3<&0; (cat <&3; kill -9 0) & exec minio server --quiet --address "$0" --certs-dir certs data"#;
    Command::new("sh")
        .args(["-c", script, address])
        .envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET)])
        .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")])
        // By default it allows as many requests as it thinks that the memory can take.
        .env("MINIO_API_REQUESTS_MAX", "1000")
        .env("PATH", with_installed(std::env::var_os("PATH").unwrap()))
        .current_dir(dir)
        .stdin(Stdio::piped())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .process_group(0)
        .spawn()
        .unwrap()
}

fn with_installed(mut path: OsString) -> OsString {
    path.push(concat!(":", env!("CARGO_MANIFEST_DIR"), "/.deps/minio-server/bin"));
    path
}

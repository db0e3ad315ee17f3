//! The replica's part in one scan. It goes on if the initiator that asked for it dies.

use std::sync::Arc;

use allot_client::{Error, ErrorKind, Names, Replica, ReplicaOptions, Scan, ScanState};
use allot_transport::Holder;
use futures::{Stream, StreamExt, stream};
use tokio::sync::watch;
use tonic::Status;

use super::Host;
use super::task::Assignment;
use crate::errors::in_words;
use crate::plan::codec;
use crate::scans::find;
use crate::wire::{self, Join};

/// A smaller scan is not worth sharing. The client's default suits work that costs less for each byte.
const SHORT_SCAN_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Stage {
    has_joined: bool,
    end: Option<Result<(), Status>>,
}

pub type Progress = watch::Receiver<Stage>;

impl Host {
    /// Gives one item when the replica has announced its files, and another when its part is over. A second
    /// request for the same scan only follows the first.
    pub fn join(
        self: &Arc<Self>,
        request: Join,
        caller: Option<Holder>,
    ) -> impl Stream<Item = Result<(), Status>> + use<> {
        let number = request.scan_number;
        let start = || {
            let (host, (stage, progress)) = (self.clone(), watch::channel(Stage::default()));
            self.spawn(async move {
                let (mut scan, client) = (None, &host.client);
                let end = host.take_part(request, &caller, &mut scan, &stage).await;
                host.scans.lock().remove(&number);
                stage.send_modify(|stage| stage.end = Some(end));
                if let Some(scan) = scan {
                    host.shelves.clear_in_time(client, &scan).await;
                }
            });
            progress
        };
        let progress = self.scans.lock().entry(number).or_insert_with(start).clone();
        stream::iter([true, false]).then(move |is_first| {
            let mut progress = progress.clone();
            async move {
                let is_news = |stage: &Stage| stage.end.is_some() || (is_first && stage.has_joined);
                let stage = progress.wait_for(is_news).await;
                let stage = stage.map_err(|_| Status::unavailable("it is stopping"))?;
                stage.end.clone().unwrap_or(Ok(()))
            }
        })
    }

    async fn take_part(
        self: &Arc<Self>,
        request: Join,
        caller: &Option<Holder>,
        found: &mut Option<Scan>,
        stage: &watch::Sender<Stage>,
    ) -> Result<(), Status> {
        let Join { run, scan_id, scan_number, plan, broadcasts, digest, inline_bytes } = request;
        let decoded = codec::decode(&plan, broadcasts).await;
        let (fragment, read) =
            decoded.map_err(|error| Status::invalid_argument(in_words(&error)))?;
        self.check_may_read(caller, std::slice::from_ref(&read.table)).await?;
        let listing = self.run(&run).listing(self, &read.table).await?;
        *found = find(&self.client, &scan_id).await.map_err(to_status)?;
        let Some(scan) = found.as_ref().filter(|scan| scan.number() == scan_number) else {
            *found = None;
            return Ok(());
        };
        // Its files would change the cover.
        if wire::digest(&listing.described.files) != digest
            && scan.report().await.map_err(to_status)?.summary.state == ScanState::Gathering
        {
            return Err(Status::failed_precondition("it has restarted with other files"));
        }
        let assignment = Arc::new(Assignment {
            host: self.clone(),
            listing,
            fragment,
            read,
            run: run.number,
            scan_number,
            inline_bytes,
        });
        let parts = assignment
            .clone()
            .parts()
            .await
            .map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        let served = async {
            let options = ReplicaOptions::new(&self.settings.name, Names::Files)
                .short_scan_bytes(SHORT_SCAN_BYTES);
            let replica: Replica = scan.join(options, async move || Ok::<_, Error>(parts)).await?;
            stage.send_modify(|stage| stage.has_joined = true);
            self.executor.serve(&replica, |job| assignment.clone().run(job)).await
        };
        match served.await {
            // The initiator hears of that from the coordinators.
            Err(error) if is_end_of_scan(&error) => Ok(()),
            served => served.map_err(to_status),
        }
    }
}

fn is_end_of_scan(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ScanCancelled | ErrorKind::ScanFailed)
}

fn to_status(error: Error) -> Status {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::TooLarge => {
            Status::invalid_argument(error.to_string())
        }
        _ => Status::unavailable(error.to_string()),
    }
}

//! One client counts upwards and others read the count, which measures service and shows stale reads.

use allot_client::QuotaChange;

use super::{Actor, done};
use crate::history::{Call, Reply};

const STORAGE: &str = "counter";

pub fn set_to(value: u32) -> QuotaChange {
    QuotaChange::of_storage(STORAGE).ref_quota(value)
}

impl Actor<'_> {
    pub(super) async fn count_up(&self) {
        for value in 1.. {
            _ = self
                .call(Call::SetCounter { value }, self.client.set_quotas(set_to(value)), done)
                .await;
            self.pause(10..30).await;
        }
    }

    pub(super) async fn read_counter(&self) {
        loop {
            let reading = self.client.storage(STORAGE);
            _ = self
                .call(Call::ReadCounter, reading, |read| Reply::Count(read.summary.refs.quota))
                .await;
            self.pause(20..80).await;
        }
    }
}

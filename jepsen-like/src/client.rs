//! A client's process. It prints its records, and finishes its work when its standard input closes.

use std::time::Duration;

use allot_chaos::actors::{self, Orders, Witness};
use allot_chaos::history::{Micros, Record};
use allot_client::ClientOptions;
use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::recorder::Clock;

/// Short, so that faults outlast it.
pub const LEASE: Duration = Duration::from_secs(3);

impl Witness for Clock {
    fn now(&self) -> Micros {
        Clock::now(*self)
    }

    fn record(&self, record: Record) {
        println!("{}", serde_json::json!(record));
    }
}

pub async fn run((orders, clock): (Orders, Clock)) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let closing_time = CancellationToken::new();
    let closes = closing_time.clone().drop_guard();
    std::thread::spawn(move || {
        (std::io::copy(&mut std::io::stdin(), &mut std::io::sink()), drop(closes))
    });
    actors::act(orders, ClientOptions::default().lease(LEASE), &clock, closing_time).await
}

//! Clients that take refs, move files, and finish the moves of others.

use std::time::Instant;

use allot_client::{Hold, HoldOptions, HoldState, Move};
use anyhow::Result;
use futures::future::try_join_all;

use super::data::{STORAGES, Transit};
use super::{Actor, CONTENDED, done};
use crate::history::{Call, HoldKind, Micros, Reply};

const CROWD_OF_REFS: usize = 4;
const CROWD_OF_MOVES: usize = 2;

impl Actor<'_> {
    pub(super) async fn hold_and_move(&self) -> Result<()> {
        while self.is_open() {
            let mut storages = STORAGES;
            self.dice.borrow_mut().shuffle(&mut storages);
            match self.roll(0..3) {
                0 => self.hold_ref(&storages[..self.roll(1..4) as usize]).await,
                _ => self.move_a_file(&storages[..2]).await?,
            }
            self.pause(20..150).await;
        }
        Ok(())
    }

    pub(super) async fn crowd(&self) -> Result<()> {
        let keep_holding = async |member| {
            while self.is_open() {
                match member {
                    ..CROWD_OF_MOVES => self.move_a_file(&[CONTENDED]).await?,
                    _ => self.hold_ref(&[CONTENDED]).await,
                }
            }
            Ok(())
        };
        try_join_all((0..CROWD_OF_MOVES + CROWD_OF_REFS).map(keep_holding)).await.map(drop)
    }

    pub(super) async fn adopt_moves(&self) -> Result<()> {
        for storage in STORAGES.iter().chain([&CONTENDED]).cycle() {
            let holds = self.client.storage(storage).await.map(|report| report.holds);
            for hold in holds.iter().flatten().filter(|hold| hold.state == HoldState::Abandoned) {
                let call = Call::AdoptMove { number: hold.number };
                let adopting = self.client.adopt_move(hold.number, HoldOptions::default());
                if let Ok(adopted) = self.call(call, adopting, |hold| self.held(hold)).await {
                    let transit = self.orders.data.take_over(adopted.number(), adopted.token())?;
                    self.finish_move(adopted, transit).await?;
                }
            }
            self.pause(20..80).await;
        }
        Ok(())
    }

    async fn hold_ref(&self, storages: &[&str]) {
        let holding = self.client.hold_ref(storages.iter().copied(), HoldOptions::default());
        let call = hold_call(HoldKind::Ref, storages);
        if let Ok(held) = self.call(call, holding, |hold| self.held(hold)).await {
            self.pause(30..120).await;
            _ = self.call(self.release_call(&held), held.release(), done).await;
        }
    }

    /// From the first storage to the second, if there are two. The note names where it goes.
    async fn move_a_file(&self, storages: &[&str]) -> Result<()> {
        let holding = self.client.hold_move(storages.iter().copied(), HoldOptions::default());
        let call = hold_call(HoldKind::Move, storages);
        let Ok(granted) = self.call(call, holding, |hold| self.held(hold)).await else {
            return Ok(());
        };
        let transit = self.orders.data.open_transit(granted.number(), granted.token())?;
        let call = Call::BeginMove { number: granted.number() };
        let beginning = granted.begin(storages[storages.len() - 1]);
        let Ok(moving) = self.call(call, beginning, done).await else { return Ok(()) };
        if let &[from, _] = storages
            && let Some(file) = self.dice.borrow_mut().choice(self.orders.data.list(from)?)
        {
            transit.load(from, &file)?;
        }
        // Now and then a mover gives up, with its file on the way.
        if self.roll(0..25) == 0 {
            return Ok(());
        }
        self.finish_move(moving, Some(transit)).await
    }

    async fn finish_move(&self, moving: Move, transit: Option<Transit<'_>>) -> Result<()> {
        self.pause(10..60).await;
        transit.map(|transit| transit.unload(moving.note())).transpose()?;
        _ = self.call(self.release_call(&moving), moving.finish(), done).await;
        Ok(())
    }

    fn held(&self, hold: &Hold) -> Reply {
        let trusted_until = self.trusted_until(hold);
        Reply::Held { number: hold.number(), token: hold.token(), trusted_until }
    }

    fn release_call(&self, hold: &Hold) -> Call {
        Call::Release { number: hold.number(), trusted_until: self.trusted_until(hold) }
    }

    /// Never later than the client said, even if this process is paused between the two readings.
    fn trusted_until(&self, hold: &Hold) -> Micros {
        let now = self.witness.now();
        let left =
            hold.trusted_until().and_then(|until| until.checked_duration_since(Instant::now()));
        left.map_or(0, |left| now + left.as_micros() as Micros)
    }
}

fn hold_call(kind: HoldKind, storages: &[&str]) -> Call {
    Call::Hold { kind, storages: storages.iter().map(|&name| name.into()).collect() }
}

//! A node or a client: a program that can be started, paused, asked to stop, and killed.
//!
//! A kill drops its runtime, and with that every task in the middle of whatever it did.

use std::cell::{Cell, RefCell};
use std::task::Poll;

use allot_chaos::history::{Micros, NEVER};
use futures::future::LocalBoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use super::clock::{Clock, now};
use super::network::Host;
use super::system_calls::run_until_idle;

type Main = LocalBoxFuture<'static, anyhow::Result<()>>;

pub struct Process {
    pub name: String,
    pub host: Host,
    /// Given how often it has been started, and what asks it to stop.
    program: Box<dyn Fn(u32, CancellationToken) -> Main>,
    starts: Cell<u32>,
    started_at: Cell<Micros>,
    stop: RefCell<CancellationToken>,
    is_running: Cell<bool>,
    is_paused: Cell<bool>,
    /// Set by a kill, which comes from inside another runtime and so cannot drop this one.
    is_doomed: Cell<bool>,
    life: RefCell<Option<(Runtime, Main)>>,
    clock: RefCell<Clock>,
    next_turn: Cell<Micros>,
    /// Until its next start, an error that says this is to be expected.
    pub excuse: Cell<Option<&'static str>>,
}

impl Process {
    /// It does not run until it is started.
    pub fn new(
        name: String,
        host: Host,
        program: impl Fn(u32, CancellationToken) -> Main + 'static,
    ) -> Self {
        let (starts, started_at, stop, is_running, is_paused, is_doomed, life, excuse) =
            Default::default();
        let (program, clock, next_turn) = (Box::new(program), Clock::new().into(), NEVER.into());
        Self {
            name,
            host,
            program,
            starts,
            started_at,
            stop,
            is_running,
            is_paused,
            is_doomed,
            life,
            clock,
            next_turn,
            excuse,
        }
    }

    pub fn start(&self) {
        assert!(!self.is_running.replace(true), "{} runs already", self.name);
        self.starts.update(|starts| starts + 1);
        self.started_at.set(now());
        self.stop.take();
        self.excuse.take();
        self.wake();
    }

    pub fn kill(&self) {
        self.is_doomed.set(true);
        self.is_paused.set(false);
        self.is_running.set(false);
    }

    pub fn ask_to_stop(&self) {
        self.stop.borrow().cancel();
        self.wake();
    }

    pub fn pause(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
    }

    pub fn is_running(&self) -> bool {
        self.is_running.get()
    }

    pub fn started_at(&self) -> Micros {
        self.started_at.get()
    }

    pub fn change_clock(&self, change: impl FnOnce(&mut Clock)) {
        change(&mut self.clock.borrow_mut());
        self.wake();
    }

    pub(super) fn wake(&self) {
        self.next_turn.set(now());
    }

    pub(super) fn next_turn(&self) -> Micros {
        match self.is_running.get() && !self.is_paused.get() {
            _ if self.is_doomed.get() => 0,
            true => self.next_turn.get(),
            false => NEVER,
        }
    }

    /// Runs it until it waits. Returns the error with which it has ended, unless that was expected.
    pub(super) fn take_turn(&self) -> Option<String> {
        let (mut life, mut clock) = (self.life.borrow_mut(), self.clock.borrow_mut());
        if self.is_doomed.take() {
            clock.show(|| life.take().map(end));
            return None;
        }
        let mut ended = None;
        let wait = clock.show(|| {
            let (runtime, main) = life.get_or_insert_with(|| {
                let runtime = Builder::new_current_thread().enable_all().build();
                let main = (self.program)(self.starts.get(), self.stop.borrow().clone());
                (runtime.expect("a runtime needs only a few files"), main)
            });
            run_until_idle(runtime, |context| {
                if ended.is_none()
                    && let Poll::Ready(result) = main.as_mut().poll(context)
                {
                    ended = Some(result);
                }
            })
        });
        self.next_turn.set(wait.map_or(NEVER, |wait| clock.after(wait)));
        let result = ended?;
        self.kill();
        let error = format!("{:#}", result.err()?);
        self.excuse.get().is_none_or(|excuse| !error.contains(excuse)).then_some(error)
    }
}

/// What the main future owns may need the runtime as it goes.
fn end((runtime, main): (Runtime, Main)) {
    let _inside = runtime.enter();
    drop(main);
}

//! The *desk* is the queue in which requests to call the user's function wait for a Python thread.
//! The job's own thread never runs Python code, so it leaves a request here and awaits the answer.
//!
//! If the job runs one task at a time, the calls are made by the thread that iterates over the
//! results. That thread comes here only when it wants the next result, and may never come back. So
//! the desk also tells when a request is neglected, and its task can then go to another process.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use tokio::sync::{Notify, oneshot, watch};

use crate::process::{Owned, lock};

/// How long a request waits before the caller counts as away.
pub const NEGLECT: Duration = Duration::from_secs(1);

pub enum Answer {
    Returned { content: Vec<u8>, remark: Option<String> },
    Raised(String),
}

/// One attempt at an input. If it is dropped unanswered, the task is held until the job is closed.
#[pyclass(frozen, module = "allot._native")]
pub struct Request {
    #[pyo3(get)]
    input: Described,
    /// The file to read, which for an object is a copy.
    #[pyo3(get)]
    path: Option<PathBuf>,
    /// Where the function may write its output.
    #[pyo3(get)]
    output: Option<PathBuf>,
    #[pyo3(get)]
    token: u64,
    reply: Owned<Mutex<Option<oneshot::Sender<Answer>>>>,
}

/// An input's name, checksum, path or URL, first mark, and the mark after its last.
pub type Described = (String, String, Option<std::ffi::OsString>, u64, u64);

impl Request {
    pub fn new(
        input: Described,
        path: Option<PathBuf>,
        output: Option<PathBuf>,
        token: u64,
    ) -> (Self, oneshot::Receiver<Answer>) {
        let (reply, answer) = oneshot::channel();
        (Self { input, path, output, token, reply: Owned::new(Some(reply).into()) }, answer)
    }

    fn is_awaited(&self) -> bool {
        self.reply.if_own().is_some_and(|it| lock(it).as_ref().is_some_and(|it| !it.is_closed()))
    }

    fn answer(&self, answer: Answer) -> PyResult<()> {
        _ = lock(self.reply.get()?).take().map(|reply| reply.send(answer));
        Ok(())
    }
}

#[pymethods]
impl Request {
    #[getter]
    fn is_wanted(&self) -> PyResult<bool> {
        self.reply.get().map(|_| self.is_awaited())
    }

    /// `content` is the commit, or the output's bytes if there is a folder for them.
    fn succeed(&self, content: &[u8], remark: Option<String>) -> PyResult<()> {
        self.answer(Answer::Returned { content: content.into(), remark })
    }

    fn fail(&self, error: String) -> PyResult<()> {
        self.answer(Answer::Raised(error))
    }
}

pub struct Desk {
    has_one_slot: bool,
    requests: Mutex<VecDeque<Request>>,
    arrived: Notify,
    /// Whether the one caller is waiting here.
    is_attended: watch::Sender<bool>,
}

impl Desk {
    pub fn new(slots: usize) -> Self {
        let (requests, arrived, is_attended) = Default::default();
        Self { has_one_slot: slots == 1, requests, arrived, is_attended }
    }

    pub fn put(&self, request: Request) {
        lock(&self.requests).push_back(request);
        self.arrived.notify_one();
    }

    pub fn take(&self) -> Option<Request> {
        let mut requests = lock(&self.requests);
        std::iter::from_fn(|| requests.pop_front()).find(Request::is_awaited)
    }

    pub async fn next(&self) -> Request {
        self.when(|| self.take()).await
    }

    /// Returns once there is a request for the one caller, and it has waited for `patience`.
    pub async fn attend(&self, patience: Duration) {
        struct Leaving<'a>(&'a Desk);
        impl Drop for Leaving<'_> {
            fn drop(&mut self) {
                self.0.is_attended.send_replace(false);
            }
        }
        if !self.has_one_slot {
            return std::future::pending().await;
        }
        self.is_attended.send_replace(true);
        let _leaving = Leaving(self);
        self.when(|| self.waiting_token()).await;
        // The timer counts whole milliseconds.
        if patience >= Duration::from_millis(1) {
            tokio::time::sleep(patience).await;
        }
    }

    pub async fn until_attended(&self) {
        _ = self.is_attended.subscribe().wait_for(|is_attended| *is_attended).await;
    }

    /// Returns the token of a request that the one caller has left waiting.
    pub async fn until_neglected(&self) -> u64 {
        loop {
            let before = self.waiting_token().filter(|_| self.has_one_slot);
            tokio::time::sleep(NEGLECT).await;
            if let Some(token) = before.filter(|_| self.waiting_token() == before) {
                return token;
            }
        }
    }

    pub fn waiting_token(&self) -> Option<u64> {
        lock(&self.requests).iter().find(|it| it.is_awaited()).map(|it| it.token)
    }

    async fn when<T>(&self, look: impl Fn() -> Option<T>) -> T {
        loop {
            let mut arrived = pin!(self.arrived.notified());
            arrived.as_mut().enable();
            match look() {
                Some(found) => return found,
                None => arrived.await,
            }
        }
    }
}

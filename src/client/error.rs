//! Why a call failed.

use allot_proto::v1::{self, ErrorCode};

/// A kind for programs, and a message for people that names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The cluster renews a lease before it refuses a write for this.
    pub(crate) is_stale_sequence: bool,
}

/// Unless a kind says otherwise, the call changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No coordinator with a quorum answered in time. An [admin's call](crate::cluster::Admin) may
    /// have acted all the same.
    Unavailable,
    /// The request was sent, and may or may not have acted.
    OutcomeUnknown,
    /// A name, number or range makes no sense.
    InvalidArgument,
    /// The request, or something in it, is past its size limit.
    TooLarge,
    /// The cluster or the scan is full.
    LimitReached,
    /// There is no such scan or move.
    NotFound,
    /// The scan, replica or cluster is already there.
    AlreadyExists,
    /// The call makes no sense in the state that its subject is in.
    WrongState,
    /// The coordinator belongs to another cluster than the one that this client first reached.
    WrongCluster,
    /// The lease that held the task, ref or move has ended.
    LeaseExpired,
    /// The task is no longer this replica's: another has committed or pinned it, or it was taken back.
    StaleToken,
    /// Another process has joined the scan under this replica's name.
    Replaced,
    /// The output was too large, which counts as a failure of the task.
    OutputTooLarge,
    /// The scan has failed, perhaps through this call. Its commits are not the whole answer.
    ScanFailed,
    /// The scan was cancelled. Its commits are not the whole answer.
    ScanCancelled,
    /// A ref or move was not granted in time. The message names who was in its way.
    TimedOut,
    /// A certificate is missing or refused, on either side, or does not allow this call.
    Denied,
    /// The cluster said something that this version does not understand.
    Protocol,
    /// The call needs a newer version on every coordinator. The message names those that lack it.
    NeedsUpgrade,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_stale_sequence: false }
    }

    pub(crate) fn unexpected_reply() -> Self {
        Self::new(ErrorKind::Protocol, "the cluster's reply does not fit the request")
    }

    pub(crate) fn refusal(error: v1::Error) -> Self {
        let kind = match error.code() {
            ErrorCode::Unavailable => ErrorKind::Unavailable,
            ErrorCode::InvalidArgument => ErrorKind::InvalidArgument,
            ErrorCode::TooLarge => ErrorKind::TooLarge,
            ErrorCode::LimitReached => ErrorKind::LimitReached,
            ErrorCode::NotFound => ErrorKind::NotFound,
            ErrorCode::AlreadyExists => ErrorKind::AlreadyExists,
            ErrorCode::WrongState => ErrorKind::WrongState,
            ErrorCode::WrongCluster => ErrorKind::WrongCluster,
            ErrorCode::LeaseExpired => ErrorKind::LeaseExpired,
            ErrorCode::StaleToken => ErrorKind::StaleToken,
            ErrorCode::Replaced => ErrorKind::Replaced,
            ErrorCode::OutputTooLarge => ErrorKind::OutputTooLarge,
            ErrorCode::ScanFailed => ErrorKind::ScanFailed,
            ErrorCode::ScanCancelled => ErrorKind::ScanCancelled,
            ErrorCode::TimedOut => ErrorKind::TimedOut,
            ErrorCode::Denied => ErrorKind::Denied,
            ErrorCode::StaleSequence | ErrorCode::Unspecified => ErrorKind::Protocol,
        };
        let is_stale_sequence = error.code() == ErrorCode::StaleSequence;
        Self { kind, message: error.message, is_stale_sequence }
    }

    /// Whether the cluster does not know the request, or its rules do not allow it yet.
    pub(crate) fn is_unknown_kind(&self) -> bool {
        self.kind == ErrorKind::InvalidArgument && self.message == allot_proto::UNKNOWN_KIND
    }
}

/// The ledger keeps less than this of an error.
const ERROR_BYTES: usize = 4096;

pub(crate) fn shortened(mut error: String) -> String {
    error.truncate(error.floor_char_boundary(ERROR_BYTES));
    error
}

/// Takes the value out of the variant that answers a request.
macro_rules! extract {
    ($variant:path, $reply:expr) => {
        match $reply {
            $variant(value) => Ok(value),
            _ => Err($crate::Error::unexpected_reply()),
        }
    };
}
pub(crate) use extract;

//! Allot's protobuf messages and gRPC services. The `.proto` files beside this one document them.
//!
//! [`v1`] is the public protocol. Rust programs should use `allot-client` instead, which follows
//! its rules for leases and retries. The `.proto` files stay compatible from release to release, and
//! the Rust items here do not.

#[allow(missing_docs, clippy::large_enum_variant)]
mod allot {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/allot.v1.rs"));
    }

    pub mod internal {
        pub mod v1 {
            include!(concat!(env!("OUT_DIR"), "/allot.internal.v1.rs"));
        }
    }
}

#[doc(hidden)]
pub use allot::internal::v1 as internal;
pub use allot::v1;

pub mod backup_file;
pub mod known_parts;
mod merge_tree;
mod pieces;

pub use merge_tree::MergeTreeName;

/// The public protocol as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.binpb"));

/// The largest encoded request that every cluster accepts.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The most operations in one write.
pub const MAX_OPERATIONS: usize = 1024;

/// The most table data in a range, a task, a byte budget or a scan.
pub const MAX_DATA_BYTES: u64 = 1 << 60;

/// How a cluster refuses what it does not know, or its rules do not allow yet. Replies are part of the
/// replicated state, so this text can never change.
pub const UNKNOWN_KIND: &str = "the request is empty, or of a kind newer than this cluster";

/// The metadata key of a call that may take a reserved connection.
pub const RESERVED_HEADER: &str = "allot-reserved";

/// The first items, up to and with the one that reaches the limit. So a page is never empty.
pub fn up_to_bytes<T>(
    items: impl Iterator<Item = T>,
    limit: usize,
    bytes_of: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut bytes = 0;
    items.take_while(move |item| {
        let before = bytes;
        bytes += bytes_of(item);
        before < limit
    })
}

impl v1::ErrorCode {
    /// An error of this kind.
    pub fn because(self, message: impl Into<String>) -> v1::Error {
        v1::Error { code: self.into(), message: message.into(), is_overload: false }
    }
}

impl v1::operation::Kind {
    /// Whether it may be sent with no lease.
    pub fn frees_room(&self) -> bool {
        use v1::operation::Kind::*;
        matches!(
            self,
            CancelScan(_) | CloseScan(_) | ReleaseScanRef(_) | ForceRelease(_) | EndLease(_)
        )
    }

    /// The first version of the rules that has it.
    pub fn least_rules(&self) -> u32 {
        use v1::operation::Kind::*;
        match self {
            StartScanWith(_) | AnnounceOnTerms(_) | EndLease(_) | ResumeScan(_) | Excuse(_)
            | AnnounceKnown(_) => 2,
            _ => 1,
        }
    }
}

impl v1::Certificate {
    /// Whether revoking this shuts out the certificate of that name and serial number.
    pub fn covers(&self, name: &str, serial: &str) -> bool {
        self.name == name && (self.serial.is_empty() || self.serial == serial)
    }
}

impl internal::Limits {
    /// The version of the rules in force.
    pub fn rules(&self) -> u32 {
        self.later_rules.max(1)
    }
}

impl v1::ScanState {
    /// Whether the scan is done, has failed or was cancelled.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

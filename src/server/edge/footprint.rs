//! Estimates the memory that a request takes beyond its encoded bytes, while it is served.

use allot_proto::v1::{self, operation, request};

/// What the tokio task that serves a request takes.
const HANDLER_BYTES: u64 = 2 << 10;

/// An item of a list can be two bytes on the wire, and a hundred once it is decoded.
pub(super) fn overhead_bytes(request: &v1::Request) -> u64 {
    let Some(request::Kind::Write(write)) = &request.kind else { return HANDLER_BYTES };
    let part_bytes = |part: &v1::Part| size_of_val(part) + size_of_val(&*part.ranges);
    let page_bytes = |page: &v1::Announce| page.parts.iter().map(part_bytes).sum::<usize>();
    let start_bytes = |start: &v1::StartScan| match &start.r#ref {
        Some(v1::start_scan::Ref::Storages(storages)) => size_of_val(&*storages.names),
        _ => 0,
    };
    let option_bytes = |option: &v1::ScanOption| match &option.kind {
        Some(v1::scan_option::Kind::ReplicaNames(listed)) => size_of_val(&*listed.names),
        _ => 0,
    };
    let options_bytes = |options: &[v1::ScanOption]| {
        size_of_val(options) + options.iter().map(option_bytes).sum::<usize>()
    };
    let lists = write.operations.iter().map(|operation| match &operation.kind {
        Some(operation::Kind::Announce(page)) => page_bytes(page),
        Some(operation::Kind::AnnounceOnTerms(offer)) => offer.page.as_ref().map_or(0, page_bytes),
        Some(operation::Kind::AnnounceKnown(known)) => {
            known.page.as_ref().map_or(0, page_bytes) + size_of_val(&*known.runs)
        }
        Some(operation::Kind::RequestHold(hold)) => size_of_val(&*hold.storages),
        Some(operation::Kind::StartScan(start)) => start_bytes(start),
        Some(operation::Kind::StartScanWith(v1::StartScanWith { start, options })) => {
            start.as_ref().map_or(0, start_bytes) + options_bytes(options)
        }
        Some(operation::Kind::ResumeScan(v1::ResumeScan { changes, options, redo, .. })) => {
            changes.as_ref().map_or(0, start_bytes) + options_bytes(options) + size_of_val(&**redo)
        }
        _ => 0,
    });
    HANDLER_BYTES + (size_of_val(&*write.operations) + lists.sum::<usize>()) as u64
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_request_is_charged_for_what_it_decodes_to() {
        let page = v1::Announce { parts: vec![v1::Part::default(); 1000], ..Default::default() };
        let options = vec![v1::ScanOption::default(); 1000];
        let offer = v1::AnnounceOnTerms { page: Some(page.clone()), terms: String::new() };
        let lists = [
            operation::Kind::Announce(page),
            operation::Kind::AnnounceOnTerms(offer),
            operation::Kind::StartScanWith(v1::StartScanWith { start: None, options }),
        ];
        let lists = lists.map(|kind| vec![v1::Operation { kind: Some(kind) }]);
        for operations in lists.into_iter().chain([vec![v1::Operation::default(); 1000]]) {
            let kind = Some(request::Kind::Write(v1::Write { operations, ..Default::default() }));
            let request = v1::Request { kind, ..Default::default() };
            assert!(overhead_bytes(&request) > 10 * request.encoded_len() as u64);
        }
    }
}

//! How the stories of scans write settings and parts.
//!
//! A part is written `name`, with any of `:marks=N` (default 8), `:checksum=X`, `:bytes=N` (of each
//! range; default 100 a mark) and `:ranges=0..2,4..6`, in quotes.

use std::collections::BTreeMap;

use allot_proto::v1::start_scan::{Ref, TaskSize};
use allot_proto::v1::{self, scan_option::Kind};

use crate::driver;

pub fn start(id: &str, settings: &[(String, u64)]) -> (v1::StartScan, Vec<v1::ScanOption>) {
    let mut options = Vec::new();
    let mut start = v1::StartScan { id: id.into(), ..Default::default() };
    for &(ref name, value) in settings {
        match name.as_str() {
            "replicas" => start.replicas = value as u32,
            "min_replicas" => start.min_replicas = Some(value as u32),
            "task_marks" => start.task_size = Some(TaskSize::TaskMarks(value)),
            "task_bytes" => start.task_size = Some(TaskSize::TaskBytes(value)),
            "stall_ms" => start.stall_ms = Some(value),
            "retention_ms" => start.retention_ms = Some(value),
            "spec_bytes" => start.spec = vec![0; value as usize].into(),
            "keep_going" => options.push(Kind::KeepGoing(value > 0)),
            "attempts" => options.push(Kind::Attempts(value as u32)),
            "keep_until_closed" => options.push(Kind::KeepUntilClosed(value > 0)),
            "ref" => {
                start.r#ref = Some(Ref::Storages(v1::Storages { names: vec![format!("s{value}")] }))
            }
            "share_ref" => start.r#ref = Some(Ref::ShareWith(value)),
            other => panic!("unknown setting {other}"),
        }
    }
    (start, options.into_iter().map(|kind| v1::ScanOption { kind: Some(kind) }).collect())
}

pub fn part(text: &str) -> v1::Part {
    let mut fields = text.split(':');
    let name = fields.next().unwrap();
    let fields: BTreeMap<_, _> = fields.map(|field| field.split_once('=').unwrap()).collect();
    let mut part =
        driver::part(name, fields.get("marks").map_or(8, |marks| marks.parse().unwrap()));
    part.checksum = fields.get("checksum").copied().unwrap_or_default().into();
    if let Some(ranges) = fields.get("ranges") {
        let bounds = ranges.split(',').filter_map(|range| range.split_once(".."));
        let range = |(begin, end): (&str, &str)| {
            driver::range(begin.parse().unwrap(), end.parse().unwrap())
        };
        part.ranges = bounds.map(range).collect();
    }
    if let Some(bytes) = fields.get("bytes") {
        part.ranges.iter_mut().for_each(|range| range.bytes = bytes.parse().unwrap());
    }
    part
}

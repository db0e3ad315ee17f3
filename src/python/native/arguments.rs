//! Converts Python's arguments to the client crate's types, and its reports to Python values.

use std::ops::Range;
use std::time::Duration;

use allot_client::{Names, Part, ReplicaOptions, ScanOptions};
use allot_data::jobs::Replicas;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyRange, PyString};

use crate::errors::OrRaise;
use crate::scan::Scan;

type Any<'py> = Bound<'py, PyAny>;

pub fn seconds(value: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(value)
        .map_err(|_| PyValueError::new_err(format!("{value} is no number of seconds")))
}

/// Text stands for its UTF-8.
pub fn bytes(value: &Any) -> PyResult<Vec<u8>> {
    match value.cast::<PyString>() {
        Ok(text) => Ok(text.to_str()?.into()),
        Err(_) => Ok(value.extract::<pyo3::pybacked::PyBackedBytes>()?.to_vec()),
    }
}

/// One name is a list of one, and not of its letters.
pub fn names(value: &Any) -> PyResult<Vec<String>> {
    match value.is_instance_of::<PyString>() {
        true => Ok(vec![value.extract()?]),
        false => value.try_iter()?.map(|name| name?.extract()).collect(),
    }
}

pub fn replicas(value: &Any) -> PyResult<Replicas> {
    match value.hasattr("__index__")? {
        true => value.extract().map(Replicas::Count),
        false => names(value).map(Replicas::Named),
    }
}

pub fn range(py: Python, marks: Range<u64>) -> PyResult<Bound<PyRange>> {
    PyRange::new(py, marks.start.try_into()?, marks.end.try_into()?)
}

/// The same as the command line's `--json`.
pub fn json<'py>(py: Python<'py>, report: &impl serde::Serialize) -> PyResult<Any<'py>> {
    py.import("json")?.call_method1("loads", (serde_json::to_string(report).or_raise()?,))
}

pub fn part(part: &Any) -> PyResult<Part> {
    #[derive(FromPyObject)]
    struct Given {
        name: String,
        marks: u64,
        bytes: u64,
        checksum: String,
        ranges: Option<Vec<Marks>>,
    }
    #[derive(FromPyObject)]
    struct Marks {
        start: u64,
        stop: u64,
        step: i64,
    }
    let Given { name, marks, bytes, checksum, ranges } = part.extract()?;
    let part = Part::new(name, marks, bytes).checksum(checksum);
    match ranges {
        None => Ok(part),
        Some(ranges) if ranges.iter().all(|range| range.step == 1) => {
            Ok(part.ranges(ranges.iter().map(|range| range.start..range.stop)))
        }
        Some(_) => Err(PyValueError::new_err(format!("a range of {:?} has a step", part.name()))),
    }
}

pub fn scan_options(
    replicas: Option<&Any>,
    given: Option<&Bound<PyDict>>,
) -> PyResult<ScanOptions> {
    let options = match replicas.map(self::replicas).transpose()? {
        Some(replicas) => replicas.scan_options(),
        None => ScanOptions::unchanged(),
    };
    apply(options, given, |options, name, value| {
        Ok(match name {
            "spec" => options.spec(bytes(value)?),
            "ref" => match value.cast::<Scan>() {
                Ok(other) => options.share_ref(other.get().inner()?),
                Err(_) => options.hold_ref(names(value)?),
            },
            "min_replicas" => options.min_replicas(value.extract()?),
            "grace" => options.grace(seconds(value.extract()?)?),
            "task_bytes" => options.task_bytes(value.extract()?),
            "task_marks" => options.task_marks(value.extract()?),
            "stall_timeout" => options.stall_timeout(seconds(value.extract()?)?),
            "retention" => options.retention(seconds(value.extract()?)?),
            "keep_until_closed" => options.keep_until_closed(value.extract()?),
            "keep_going" => options.keep_going(value.extract()?),
            "attempts" => options.attempts(value.extract()?),
            _ => return Err(PyTypeError::new_err("a scan has no such setting")),
        })
    })
}

pub fn replica_options(
    name: &str,
    names: &str,
    given: Option<&Bound<PyDict>>,
) -> PyResult<ReplicaOptions> {
    let names = match names {
        "files" => Names::Files,
        "merge-tree" => Names::MergeTree,
        _ => return Err(PyValueError::new_err(r#"names must be "files" or "merge-tree""#)),
    };
    apply(ReplicaOptions::new(name, names), given, |options, name, value| {
        Ok(match name {
            "terms" => options.terms(value.extract::<String>()?),
            "byte_budget" => options.byte_budget(value.extract()?),
            "short_scan_bytes" => options.short_scan_bytes(value.extract()?),
            "prefetch" => options.prefetch(value.extract()?),
            "just_in_time" => options.just_in_time(value.extract()?),
            "backups" => options.backups(value.extract()?),
            _ => return Err(PyTypeError::new_err("a replica has no such setting")),
        })
    })
}

/// Sets an option for each keyword argument, and names the one that is wrong.
fn apply<O>(
    mut options: O,
    given: Option<&Bound<PyDict>>,
    set: impl Fn(O, &str, &Any) -> PyResult<O>,
) -> PyResult<O> {
    for (name, value) in given.into_iter().flatten() {
        let (py, name) = (value.py(), name.extract::<String>()?);
        options = set(options, &name, &value).map_err(|error| {
            PyErr::from_type(error.get_type(py), format!("argument {name:?}: {}", error.value(py)))
        })?;
    }
    Ok(options)
}

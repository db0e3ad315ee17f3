//! Parses the list of parts that `--parts` names or `--parts-command` prints: one JSON object to a
//! line.
//!
//! Other tools export these lists, so a number may be quoted, and unknown fields are ignored. An
//! error in a line names that line. Whether the marks and ranges make sense is left to the ledger.

#[cfg(test)]
mod generated;

use std::collections::HashMap;

use allot_client::Part;
use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

const FORM: &str = r#". Each line must be JSON, like {"name": "a", "marks": 1, "bytes": 100}. For plain files, use --files"#;

#[derive(Deserialize)]
struct Line {
    name: String,
    marks: Number,
    bytes: Number,
    #[serde(default)]
    checksum: Value,
    ranges: Option<Vec<(Number, Number)>>,
}

/// ClickHouse may quote its 64-bit numbers, and pandas may write 120 as 120.0.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Number(u64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let parsed = text.strip_suffix(".0").unwrap_or(&text).parse();
        parsed.map(Self).map_err(|_| format!("expected a whole number of 0 or more, found {value}"))
    }
}

pub fn parse(bytes: &[u8], rename: impl Fn(&str) -> String) -> Result<Vec<Part>> {
    let text = allot_data::text::decode(bytes)?;
    let (mut parts, mut first_lines) = (Vec::new(), HashMap::new());
    for (number, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        // serde would take an array's items for the fields, in their order.
        ensure!(
            !text.trim_start().starts_with('['),
            "line {number}: expected one object to a line, found an array"
        );
        let line: Line = serde_json::from_str(text).map_err(|error| {
            // The position that it ends with counts from this line, and would mislead.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            let form = if text.trim_start().starts_with('{') { "" } else { FORM };
            anyhow!("line {number}, column {}: {cause}{form}", error.column())
        })?;
        ensure!(!line.name.is_empty(), "line {number}: the name is empty");
        let part = Part::new(rename(&line.name), line.marks.0, line.bytes.0);
        if let Some(first) = first_lines.insert(part.name().to_owned(), number) {
            bail!("line {number}: part {:?} is on line {first} too", part.name());
        }
        let part = match line.checksum {
            Value::Null => part,
            Value::String(checksum) => part.checksum(checksum),
            other => part.checksum(checksum_digits(text).unwrap_or_else(|| other.to_string())),
        };
        parts.push(match line.ranges {
            Some(ranges) => part.ranges(ranges.into_iter().map(|(begin, end)| begin.0..end.0)),
            None => part,
        });
    }
    Ok(parts)
}

/// The line's checksum as it is written, if that is a whole number. A `Value` rounds one of more than
/// 64 bits, and two parts that differ would then pass for the same.
fn checksum_digits(line: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Written<'a> {
        #[serde(borrow)]
        checksum: &'a RawValue,
    }
    let text = serde_json::from_str::<Written>(line).ok()?.checksum.get();
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-').then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(bytes: &[u8]) -> String {
        parse(bytes, str::to_owned)
            .map_or_else(|error| error.to_string(), |parts| format!("{parts:?}"))
    }

    #[test]
    fn exported_forms_read_like_the_plain_one() {
        let plain = r#"{"name": "é", "marks": 9, "bytes": 90, "checksum": "7", "ranges": [[0, 2], [4, 9]]}"#;
        let quoted = r#"{"name":"é","marks":"9","bytes":90.0,"checksum":7,"ranges":[["0","2"],["4","9"]],"rows":1}"#;
        let utf16 =
            format!("\u{feff}{plain}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = format!("{:?}", [Part::new("é", 9, 90).checksum("7").ranges([0..2, 4..9])]);
        for bytes in [
            plain.into(),
            quoted.into(),
            format!("\u{feff}\r\n{plain}\r\n \r\n").into_bytes(),
            utf16,
        ] {
            assert_eq!(parsed(&bytes), expected);
        }
    }

    #[test]
    fn a_checksum_of_128_bits_keeps_its_digits_without_quotes() {
        let line = format!(r#"{{"name": "a", "marks": 1, "bytes": 1, "checksum": {}}}"#, u128::MAX);
        let expected = [Part::new("a", 1, 1).checksum(u128::MAX.to_string())];
        assert_eq!(parsed(line.as_bytes()), format!("{expected:?}"));
    }

    #[test]
    fn an_error_names_its_line() {
        let good = r#"{"name": "a", "marks": 1, "bytes": 1}"#;
        let text = format!("{good}\n\n{}", r#"{"name": "b", "bytes": 1}"#);
        assert_eq!(parsed(text.as_bytes()), "line 3, column 25: missing field `marks`");
        let negative = parsed(br#"{"name": "b", "marks": -1, "bytes": 1}"#);
        assert!(
            negative.ends_with(": expected a whole number of 0 or more, found -1"),
            "{negative}"
        );
        for (second, error) in [
            (r#"{"name": "", "marks": 1, "bytes": 1}"#, "line 2: the name is empty"),
            (good, r#"line 2: part "a" is on line 1 too"#),
            (r#"["b", 1, 1, null, null]"#, "line 2: expected one object to a line, found an array"),
            (r#"{"marks": 1, "marks": 2}"#, "line 2, column 20: duplicate field `marks`"),
        ] {
            assert_eq!(parsed(format!("{good}\n{second}").as_bytes()), error);
        }
        assert_eq!(parsed(b"{\"name\": \"\xe9\"}"), "it is not UTF-8 text");
    }
}

//! JSON has no number for NaN or infinity. Arrow would write `null`, which is another value.

use std::sync::LazyLock;

use datafusion::arrow::array::{Array, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};

static DEFAULTS: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

/// Writes them as strings.
#[derive(Debug)]
pub struct Floats;

struct FloatEncoder<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive().clone();
        let encoder = FloatEncoder { values, finite: make_encoder(field, array, &DEFAULTS)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            value if value.is_nan() => out.extend(br#""NaN""#),
            _ => self.finite.encode(row, out),
        }
    }
}

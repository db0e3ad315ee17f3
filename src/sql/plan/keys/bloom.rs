//! A Bloom filter of keys. Its hashes are the same on every machine, which DataFusion's are not.

use datafusion::arrow::array::{Array, AsArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use xxhash_rust::xxh3::xxh3_64;

/// About one in a hundred other keys then passes.
const KEYS_PER_WORD: usize = 4;

/// One with no words lets every key pass.
#[derive(Default)]
pub struct Bloom(Vec<u64>);

pub fn can_hold(kind: &DataType) -> bool {
    kind.is_integer() || kind.is_string() || *kind == DataType::Date32
}

/// NULL for a key that is NULL, or too large for 63 bits. Such a row must always pass.
pub fn hashes(keys: &dyn Array) -> Result<UInt64Array> {
    Ok(if keys.data_type().is_string() {
        let texts = cast(keys, &DataType::Utf8View)?;
        UInt64Array::from_unary(texts.as_string_view(), |text| xxh3_64(text.as_bytes()))
    } else {
        let numbers = cast(keys, &DataType::Int64)?;
        numbers.as_primitive::<Int64Type>().unary(|number| xxh3_64(&number.to_le_bytes()))
    })
}

impl Bloom {
    /// The same, in whatever order they come.
    pub fn of(hashes: &[u64]) -> Self {
        let mut bloom = Self(vec![0; hashes.len() / KEYS_PER_WORD + 1]);
        for &hash in hashes {
            let (word, bits) = bloom.place(hash);
            bloom.0[word] |= bits;
        }
        bloom
    }

    pub fn may_hold(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.0.get(word).is_none_or(|word| word & bits == bits)
    }

    pub fn to_bytes(&self) -> impl Iterator<Item = u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// A key's bits are in one word, so that a test costs one miss of the cache at most.
    fn place(&self, hash: u64) -> (usize, u64) {
        let word = ((hash >> 32) * self.0.len() as u64) >> 32;
        (word as usize, [0, 6, 12, 18].iter().fold(0, |bits, at| bits | 1 << (hash >> at & 63)))
    }
}

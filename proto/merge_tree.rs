//! The names of MergeTree parts, read as ClickHouse reads them.

use std::fmt;
use std::str::FromStr;

const DROP_LEVEL: u32 = 999_999_999;

/// `partition_minblock_maxblock_level[_mutation]`. Spellings of one part compare equal, and
/// `Display` gives the canonical one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MergeTreeName {
    /// The id of its partition.
    pub partition: String,
    /// The first block that it holds.
    pub min_block: i64,
    /// The last block that it holds.
    pub max_block: i64,
    /// How many merges deep it is.
    pub level: u32,
    /// The last mutation that was applied to it, or 0.
    pub mutation: u32,
}

impl MergeTreeName {
    /// A drop range holds no data. It says that the parts it contains were dropped.
    pub fn is_drop_range(&self) -> bool {
        self.level == DROP_LEVEL
    }

    /// A patch is applied while its base part is read, and is never read by itself.
    pub fn is_patch(&self) -> bool {
        self.partition.starts_with("patch-")
    }

    /// How many blocks it spans.
    pub fn blocks(&self) -> u128 {
        u128::from(self.max_block.abs_diff(self.min_block)) + 1
    }

    /// Whether the two have a block in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.partition == other.partition
            && self.min_block <= other.max_block
            && other.min_block <= self.max_block
    }

    /// Whether it has every block of the other.
    pub fn spans(&self, other: &Self) -> bool {
        self.partition == other.partition
            && self.min_block <= other.min_block
            && other.max_block <= self.max_block
    }

    /// Whether this part supersedes the other, or is it.
    pub fn contains(&self, other: &Self) -> bool {
        self.spans(other)
            && self.level >= other.level
            && self.mutation >= other.mutation
            && (other.spans(self) || self.level > other.level || self.is_drop_range())
    }
}

impl FromStr for MergeTreeName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut fields = name.split('_');
        let [Some(partition), Some(min_block), Some(max_block), Some(level), mutation, None] =
            std::array::from_fn(|_| fields.next())
        else {
            return Err("it is not partition_minblock_maxblock_level[_mutation]");
        };
        let block = |field: &str| field.parse().or(Err("a block is not a 64-bit number"));
        let level = level.parse().or(Err("the level is not a 32-bit number"))?;
        let parsed = Self {
            partition: partition.to_owned(),
            min_block: block(min_block)?,
            max_block: block(max_block)?,
            // Older servers spell the level of a drop range this way.
            level: if level == u32::MAX { DROP_LEVEL } else { level },
            mutation: mutation
                .map_or(Ok(0), str::parse)
                .or(Err("the mutation is not a 32-bit number"))?,
        };
        if partition.is_empty() {
            return Err("the partition is empty");
        }
        if parsed.min_block > parsed.max_block {
            return Err("the first block is above the last");
        }
        Ok(parsed)
    }
}

impl fmt::Display for MergeTreeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}_{}", self.partition, self.min_block, self.max_block, self.level)?;
        match self.mutation {
            0 => Ok(()),
            mutation => write!(f, "_{mutation}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> MergeTreeName {
        text.parse().unwrap()
    }

    #[test]
    fn reads_every_field() {
        let MergeTreeName { partition, min_block, max_block, level, mutation } =
            name("all_1_5_2_9");
        assert_eq!((&*partition, min_block, max_block, level, mutation), ("all", 1, 5, 2, 9));
    }

    #[test]
    fn unusual_names_are_valid() {
        for text in ["all_0_0_0", "-5_1_1_0", "202401--3_1_1_0", "all_-3_-1_0"] {
            assert_eq!(name(text).to_string(), text);
        }
    }

    #[test]
    fn spellings_of_one_part_are_equal() {
        assert_eq!(name("all_01_1_0"), name("all_1_1_0"));
        assert_eq!(name("all_1_1_0_0"), name("all_1_1_0"));
        assert_eq!(name("all_0_5_4294967295"), name("all_0_5_999999999"));
    }

    #[test]
    fn malformed_names_are_refused() {
        for text in [
            "all_5_1_0",
            "all_1_1",
            "all_1_1_0_",
            "_1_1_0",
            "all_1_1_x",
            "all_1_1_0_5_6",
            "tmp_merge_all_1_2_1",
            "all_1_1_4294967296",
            "20140317_20140323_1_1_0",
        ] {
            assert!(text.parse::<MergeTreeName>().is_err(), "{text}");
        }
    }

    #[test]
    fn drop_ranges_and_patches_are_told_from_data() {
        assert!(name("all_0_5_4294967295").is_drop_range());
        assert!(name("patch-0123456789abcdef0123456789abcdef-all_3_3_0_2").is_patch());
        assert!(!name("all_1_5_2").is_drop_range() && !name("all_1_5_2").is_patch());
    }

    #[test]
    fn containment_follows_clickhouse() {
        for (outer, inner, contains) in [
            ("all_0_5_3", "all_0_4_2", true),
            ("all_0_5_2", "all_0_4_2", false),
            ("all_1_1_0_7", "all_1_1_0", true),
            ("all_1_1_0", "all_1_1_0_7", false),
            ("all_0_9_999999999", "all_1_5_3", true),
            ("all_0_9_999999999", "all_1_5_3_7", false),
            ("all_0_9_999999999_999999999", "all_1_5_3", true),
            ("all_0_9_999999999_999999999", "all_1_5_3_7", true),
            ("x_0_9_999999999", "all_1_5_3", false),
        ] {
            assert_eq!(name(outer).contains(&name(inner)), contains, "{outer} and {inner}");
        }
    }
}

use std::fs::{self, File};
use std::path::Path;

use parquet::basic::Compression;
use parquet::data_type::*;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tempfile::TempDir;

use super::*;
use crate::Location;
use crate::inputs::{Format, Lister, Selection};

fn list(dir: &Path, sum_column: Option<&str>) -> Result<Vec<Arc<Input>>> {
    let sum_column = sum_column.map(String::from);
    let lister = Lister::new(Format::Parquet { sum_column, hides_extension: false });
    let inputs = crate::block_on(lister.list(&Selection::Dir(Location::Local(dir.into()))))?;
    inputs.check_footers().map(|()| inputs.all().into())
}

/// Writes two equal row groups of an optional column `x`, each with the values and then a null.
fn write<T: DataType>(path: &Path, column: &str, codec: Compression, values: &[T::T]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let schema = parse_message_type(&format!("message table {{ optional {column}; }}")).unwrap();
    let properties = WriterProperties::builder().set_compression(codec).build();
    let mut writer = SerializedFileWriter::new(
        File::create(path).unwrap(),
        Arc::new(schema),
        Arc::new(properties),
    )
    .unwrap();
    let levels = [vec![1; values.len()], vec![0]].concat();
    for _ in 0..2 {
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<T>().write_batch(values, Some(&levels), None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    writer.close().unwrap();
}

fn write_plain(path: &Path, values: &[i64]) {
    write::<Int64Type>(path, "int64 x", Compression::UNCOMPRESSED, values);
}

fn total<T: DataType>(column: &str, codec: Compression, values: &[T::T]) -> String {
    let dir = TempDir::new().unwrap();
    write::<T>(&dir.path().join("t.parquet"), column, codec, values);
    let totals = list(dir.path(), Some("x")).and_then(|files| read_whole(&files[0]));
    totals.map_or_else(|error| error.root_cause().to_string(), |totals| totals.to_json())
}

#[test]
fn reads_every_common_codec() {
    let values: Vec<i64> = (1..=20_000).collect();
    for codec in ["uncompressed", "snappy", "gzip(6)", "brotli(1)", "lz4", "lz4_raw", "zstd(1)"] {
        let totals = total::<Int64Type>("int64 x", codec.parse().unwrap(), &values);
        assert_eq!(totals, r#"{"rows": 40002, "sum": 400020000}"#, "{codec}");
    }
}

#[test]
fn sums_are_exact_past_the_type_of_the_column() {
    let plain = Compression::UNCOMPRESSED;
    let wide: FixedLenByteArray = (-(10i128.pow(37)) - 1).to_be_bytes().to_vec().into();
    for (totals, sum) in [
        (total::<Int32Type>("int32 x", plain, &[i32::MIN, -1]), "-4294967298"),
        (total::<Int32Type>("int32 x (INTEGER(32, false))", plain, &[-1, 1]), "8589934592"),
        (total::<Int64Type>("int64 x", plain, &[i64::MAX, i64::MAX]), "36893488147419103228"),
        (total::<Int64Type>("int64 x (UINT_64)", plain, &[-1, 0]), "36893488147419103230"),
        (total::<Int64Type>("int64 x (DECIMAL(18, 2))", plain, &[10, -15]), "-0.10"),
        (
            total::<FixedLenByteArrayType>(
                "fixed_len_byte_array(16) x (DECIMAL(38, 3))",
                plain,
                &[wide.clone(), wide],
            ),
            "-40000000000000000000000000000000000.004",
        ),
        (total::<DoubleType>("double x", plain, &[0.5, 0.25]), "1.50"),
    ] {
        assert_eq!(totals, format!(r#"{{"rows": 6, "sum": {sum}}}"#));
        assert_eq!(Totals::from_json(&totals).unwrap().to_json(), totals);
    }
}

#[test]
fn sums_half_precision_floats() {
    let sum = |bits: [u16; 2]| {
        let values = bits.map(|bits| bits.to_le_bytes().to_vec().into());
        let column = "fixed_len_byte_array(2) x (FLOAT16)";
        total::<FixedLenByteArrayType>(column, Compression::UNCOMPRESSED, &values)
    };
    let (largest, minus_a_quarter, infinity) = (0x7bff, 0xb400, 0x7c00);
    assert_eq!(sum([largest, minus_a_quarter]), r#"{"rows": 6, "sum": 131007.50}"#);
    assert_eq!(sum([largest, infinity]), "the column adds up to inf, which is no JSON number");
}

#[test]
fn what_has_no_sum_is_an_error() {
    let plain = Compression::UNCOMPRESSED;
    let no_column = r#"it has no numeric column "x", only "#;
    assert_eq!(total::<Int64Type>("int64 y", plain, &[1]), format!(r#"{no_column}["y"]"#));
    assert_eq!(
        total::<Int64Type>("int64 x (TIMESTAMP(NANOS, true))", plain, &[1]),
        format!("{no_column}[]")
    );
    assert_eq!(
        total::<DoubleType>("double x", plain, &[f64::NAN]),
        "the column adds up to NaN, which is no JSON number"
    );
}

#[test]
fn finds_data_files_and_leaves_out_bookkeeping() {
    let dir = TempDir::new().unwrap();
    let data = ["A.PARQUET", "_k=1/b.parquet", "k=2/000000_0", "é è.parquet"];
    for name in data.iter().chain(&["_temporary/0/c.parquet", "_metadata", ".d.parquet.crc"]) {
        write_plain(&dir.path().join(name), &[1]);
    }
    fs::write(dir.path().join("notes.txt"), "not data").unwrap();
    let files = list(dir.path(), None).unwrap();
    assert_eq!(files.iter().map(|file| file.name()).collect::<Vec<_>>(), data);
}

#[test]
fn a_truncated_or_changed_file_is_an_error_that_names_it() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("t.parquet");
    write_plain(&path, &[1]);
    let announced = list(dir.path(), Some("x")).unwrap().remove(0);
    write_plain(&path, &[2]);
    let changed = format!("{:#}", read_whole(&announced).unwrap_err());
    assert!(changed.ends_with("t.parquet: it has changed since it was announced"), "{changed}");

    for length in [100, 0] {
        File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
        let truncated = format!("{:#}", list(dir.path(), None).err().unwrap());
        assert!(truncated.contains("t.parquet: it has no Parquet footer"), "{truncated}");
    }
}

#[test]
fn other_values_under_the_same_footer_are_a_change_also_during_a_read() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("t.parquet");
    write_plain(&path, &[1, 2, 9]);
    File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let announced = list(dir.path(), Some("x")).unwrap().remove(0);
    let opened = OpenFile::new(announced.clone()).unwrap();
    write_plain(&path, &[1, 8, 9]);
    assert_eq!(list(dir.path(), None).unwrap()[0].checksum(), announced.checksum());
    for error in [opened.read(0, &|| false).unwrap_err(), OpenFile::new(announced).err().unwrap()] {
        assert_eq!(error.root_cause().to_string(), "it has changed since it was announced");
    }
}

#[test]
fn threads_that_share_a_file_each_get_their_own_row_group() {
    let dir = TempDir::new().unwrap();
    let schema = Arc::new(parse_message_type("message table { required int64 x; }").unwrap());
    let small_pages =
        WriterProperties::builder().set_write_batch_size(10).set_data_page_row_count_limit(10);
    let file = File::create(dir.path().join("t.parquet")).unwrap();
    let mut writer =
        SerializedFileWriter::new(file, schema, Arc::new(small_pages.build())).unwrap();
    for mark in 0..8 {
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int64Type>().write_batch(&[mark; 20_000], None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    writer.close().unwrap();

    let opened = &OpenFile::new(list(dir.path(), Some("x")).unwrap().remove(0)).unwrap();
    std::thread::scope(|scope| {
        for mark in 0..8 {
            let expected = Totals { rows: 20_000, sum: (20_000 * mark).into() };
            scope.spawn(move || assert_eq!(opened.read(mark, &|| false).unwrap(), expected));
        }
    });
    assert_eq!(
        opened.read(0, &|| true).unwrap_err().root_cause().to_string(),
        "it was told to stop"
    );
}

//! Columns as other writers store them, and values that statistics leave out.

use std::fs::{self, File};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, LargeListArray, ListArray, StringArray, StructArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

use crate::command::Home;
use crate::fleet::{batch, write};

async fn answer(home: &Home, sql: &str) -> String {
    crate::fleet::rows_of(&mut home.query("--format csv --table u=u", sql)).await
}

#[tokio::test]
async fn sparks_timestamps_keep_their_century() {
    const JULIAN_DAYS_TO_1970: u32 = 2_440_588;
    let home = Home::new();
    fs::create_dir(home.path("u")).unwrap();
    let schema = parse_message_type("message spark { required int96 at; }").unwrap();
    let file = File::create(home.path("u/0.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema.into(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let values =
        [1_721_426, JULIAN_DAYS_TO_1970, 5_373_484].map(|day| Int96::from(vec![1000, 0, day]));
    column.typed::<Int96Type>().write_batch(&values, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    assert_eq!(
        answer(&home, "select u.at from u order by 1").await,
        "0001-01-01T00:00:00.000001\n1970-01-01T00:00:00.000001\n9999-12-31T00:00:00.000001"
    );
}

#[tokio::test]
async fn a_filter_finds_nan_though_the_statistics_leave_it_out() {
    let home = Home::new();
    let floats = Arc::new(Float64Array::from(vec![1.0, f64::NAN]));
    write(&home.path("u/0.parquet"), &batch([("f", floats)]));
    for filter in ["f > 5", "f <> 1", "f = 'NaN'::double"] {
        assert_eq!(answer(&home, &format!("select f from u where {filter}")).await, "NaN");
    }
}

#[tokio::test]
async fn dictionaries_long_offsets_and_structs_that_have_grown_make_one_table() {
    let home = Home::new();
    let names = |file| StringArray::from_iter_values((0..100).map(|row| format!("{file}-{row}")));
    let lists = || vec![Some([Some(1), Some(2)]); 100];
    let member = |name| {
        let ones: ArrayRef = Arc::new(Int64Array::from(vec![1; 100]));
        (Arc::new(Field::new(name, DataType::Int64, false)), ones)
    };
    // Together the files have more names than their keys can number.
    let categories = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    for file in 0..2 {
        let rows = batch([
            ("name", cast(&names(file), &categories).unwrap()),
            ("l", Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists()))),
            ("s", Arc::new(StructArray::from(vec![member("a")]))),
        ]);
        write(&home.path(&format!("u/{file}.parquet")), &rows);
    }
    let rows = batch([
        ("name", Arc::new(names(2))),
        ("l", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists()))),
        ("s", Arc::new(StructArray::from(vec![member("a"), member("b")]))),
    ]);
    write(&home.path("u/2.parquet"), &rows);
    let sql = "select count(distinct name), sum(l[2]), sum(s.a), count(s.b) from u";
    assert_eq!(answer(&home, sql).await, "300,600,300,100");
    assert_eq!(answer(&home, "select s from u where name = '1-7'").await, "\"{a: 1, b: NULL}\"");
}

#[tokio::test]
async fn a_folders_column_is_of_numbers_unless_that_would_change_a_value() {
    let home = Home::new();
    for folder in ["month=9/shop=007", "month=10/shop=12", "month=__HIVE_DEFAULT_PARTITION__"] {
        write(&home.path(&format!("u/{folder}/0.parquet")), &crate::fleet::numbers([1]));
    }
    assert_eq!(answer(&home, "select max(month), sum(month), min(shop) from u").await, "10,19,007");
    assert_eq!(answer(&home, "select shop from u where month > 9").await, "12");
}

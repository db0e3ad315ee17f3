//! A table's columns: those of all its files, merged by name as DataFusion does, and then those of its folders.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;

use super::snapshot::Union;
use super::survey::Listings;
use crate::hive;

pub fn merge(union: &Union, listings: &Listings) -> Result<Schema> {
    let (mut seen, mut schemas) = (HashSet::new(), Vec::new());
    for (&name, &(replica, file)) in union {
        if seen.insert((replica, file.schema)) {
            let schema = listings[replica]
                .schemas
                .get(file.schema as usize)
                .context("a schema is missing")?;
            schemas.push((name, comparable(name, &schema.try_into()?)?));
        }
    }
    let mut merged = Schema::empty();
    for (name, schema) in &schemas {
        merged = Schema::try_merge([merged, schema.clone()]).map_err(|error| {
            conflict(name, schema, &schemas).unwrap_or(anyhow!("{name:?}: {error}"))
        })?;
    }
    let is_in_all =
        |field: &Field| schemas.iter().all(|(_, it)| it.fields().find(field.name()).is_some());
    let mut fields =
        Vec::from_iter(merged.fields().iter().map(|field| {
            Field::clone(field).with_nullable(field.is_nullable() || !is_in_all(field))
        }));
    for (column, _) in union.keys().flat_map(|file| hive::columns(file)) {
        if !fields.iter().any(|field| *field.name() == column) {
            fields.push(Field::new(column, DataType::Utf8View, true));
        }
    }
    Ok(Schema::new(fields))
}

/// Without what writers differ in to no effect: the kind of string, and notes other than a type's name.
fn comparable(file: &str, schema: &Schema) -> Result<Schema> {
    let (mut names, mut fields) = (HashSet::new(), Vec::new());
    for field in transform_schema_to_view(schema).fields() {
        ensure!(names.insert(field.name().clone()), "{file:?} has two columns {:?}", field.name());
        let mut field = Field::clone(field);
        field.metadata_mut().retain(|key, _| key.starts_with("ARROW:extension:"));
        fields.push(field);
    }
    Ok(Schema::new(fields))
}

fn conflict(file: &str, schema: &Schema, all: &[(&str, Schema)]) -> Option<anyhow::Error> {
    let mut pairs =
        all.iter().flat_map(|other| schema.fields().iter().map(move |field| (other, field)));
    pairs.find_map(|((other_file, other), field)| {
        let (_, same) = other.fields().find(field.name())?;
        Field::clone(same).try_merge(field).is_err().then(|| {
            anyhow!(
                "column {:?} is {} in {other_file:?}, and {} in {file:?}",
                field.name(),
                same.data_type(),
                field.data_type()
            )
        })
    })
}

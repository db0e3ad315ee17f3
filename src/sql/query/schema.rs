//! A table's columns: those of all its files, merged by name as DataFusion does, and then those of its folders.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};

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
    let of_files = fields.len();
    for (column, value) in union.keys().flat_map(|file| hive::columns(file)) {
        let position = fields.iter().position(|field| *field.name() == column);
        let position = position.unwrap_or_else(|| {
            fields.push(Field::new(column, DataType::Int64, true));
            fields.len() - 1
        });
        if position >= of_files && !value.is_none_or(|value| is_integer(&value)) {
            fields[position].set_data_type(DataType::Utf8View);
        }
    }
    Ok(Schema::new(fields))
}

/// As a number, `007` would lose its zeros.
fn is_integer(text: &str) -> bool {
    text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
}

fn comparable(file: &str, schema: &Schema) -> Result<Schema> {
    let (mut names, mut fields) = (HashSet::new(), Vec::new());
    for field in schema.fields() {
        ensure!(names.insert(field.name()), "{file:?} has two columns {:?}", field.name());
        fields.push(loosened(field));
    }
    Ok(Schema::new(fields))
}

/// Without its writer's notes, other than a type's name. A struct's fields may be NULL, since another file
/// may lack them.
fn loosened(field: &Field) -> Field {
    use DataType::*;
    let optional = |field: &FieldRef| Arc::new(loosened(field).with_nullable(true));
    let kind = match field.data_type() {
        Struct(fields) => Struct(fields.iter().map(optional).collect()),
        List(item) => List(optional(item)),
        kind => kind.clone(),
    };
    let mut field = field.clone().with_data_type(kind);
    field.metadata_mut().retain(|key, _| key.starts_with("ARROW:extension:"));
    field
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

//! Which statements may run, and which tables they read.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use allot_sql::internal::in_words;
use anyhow::{Context, Result, anyhow};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, TableFactor, Visit, Visitor};

pub fn parse(sql: &str) -> Result<Statement> {
    // Only a line feed ends a comment, which would otherwise swallow the clauses after it.
    let sql = if sql.trim_end().contains('\n') { sql.into() } else { sql.replace('\r', "\n") };
    let mut statements = DFParser::parse_sql(&sql).map_err(|error| anyhow!(in_words(&error)))?;
    let first = statements.pop_front().filter(|_| statements.is_empty());
    first.context("give a single SQL statement")
}

pub fn tables(statement: &Statement) -> Result<BTreeSet<String>> {
    let read = as_read(statement).context(
        "only a query, EXPLAIN or DESCRIBE can be run, and nothing is ever written. `allot-sql replicas` lists \
         the tables",
    )?;
    let mut calls = Calls::default();
    _ = read.visit(&mut calls);
    // DataFusion takes a function in FROM for a table too.
    let (names, _) = resolve_table_references(statement, true)?;
    let names = names.iter().map(|name| name.table().to_owned());
    Ok(names.filter(|name| !calls.0.contains(name)).collect())
}

fn as_read(statement: &Statement) -> Option<&ast::Statement> {
    match statement {
        Statement::Explain(explain) => as_read(&explain.statement),
        Statement::Statement(inner) => Some(&**inner).filter(|it| {
            matches!(it, ast::Statement::Query(_) | ast::Statement::ExplainTable { .. })
        }),
        _ => None,
    }
}

#[derive(Default)]
struct Calls(BTreeSet<String>);

impl Visitor for Calls {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(_), .. } = factor {
            let last = name.0.last().and_then(|part| part.as_ident());
            self.0.extend(last.map(|it| it.value.to_lowercase()));
        }
        ControlFlow::Continue(())
    }
}

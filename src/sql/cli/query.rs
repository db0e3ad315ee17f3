//! `allot-sql query`.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use allot_client::Client;
use allot_data::Scratch;
use allot_sql::internal::{Extras, LOCAL_REPLICA, QueryName, Server, Transport, in_words};
use allot_sql::{Query, QueryOptions};
use allot_terminal::exit::{Exit, until_stopped};
use allot_terminal::options::{Access, Lease, closing, with};
use allot_terminal::output::note;
use allot_terminal::signals::StopRequests;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SQLOptions, SessionContext};
use datafusion::sql::parser::Statement;
use rustix::process::Signal;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::Engine;
use crate::{alone, print, session, statement};

pub const HELP: &str = "\
Examples:
  allot-sql query 'select region, sum(amount) from sales group by 1'
  allot-sql query --id daily --format csv 'select day, count(*) from sales group by 1 order by 1'
  allot-sql query --table sales=./sales 'explain analyze select max(amount) from sales'

With --table and no --endpoints it needs no cluster. Ctrl-C cancels the query. After any other end of this
process, the same command with the same --id goes on from what has been read.";

#[derive(clap::Args)]
pub struct Args {
    /// One query, or EXPLAIN or DESCRIBE. `-` reads it from standard input
    #[arg(allow_hyphen_values = true, value_parser = sql)]
    sql: String,

    /// How to print the answer
    #[arg(long, value_enum, default_value_t)]
    format: print::Format,

    /// Lets another process take the query over, and a repeat read only the files that are new
    #[arg(long)]
    id: Option<String>,

    /// Needs this many replicas, and goes on without others that are missing. The answer may then be partial [default: all that serve its tables]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,

    /// How long to wait for a replica that it needs [default: 10s]
    #[arg(long, value_name = "TIME")]
    wait: Option<humantime::Duration>,

    /// Cuts tasks of about this size [default: 4 to 128 MiB, by the size of the table]
    #[arg(long, value_name = "SIZE")]
    task_bytes: Option<ByteSize>,

    #[command(flatten)]
    engine: Engine,

    /// With no cluster, where the records of queries with an --id are kept
    #[arg(long, value_name = "DIR", default_value = ".allot")]
    state: PathBuf,

    #[command(flatten)]
    lease: Lease,
}

/// One may begin with a comment, and still a mistyped flag is none.
fn sql(text: &str) -> Result<String> {
    ensure!(text == "-" || !text.starts_with('-') || text.contains('\n'), "there is no such flag");
    Ok(text.into())
}

type Session = AbortOnDropHandle<Result<SessionState>>;

/// A query that has been parsed.
struct Job {
    args: Args,
    statement: Statement,
    tables: BTreeSet<String>,
    scratch: Scratch,
    compute: Handle,
}

pub async fn run(access: &Access, mut args: Args) -> Result<()> {
    if args.sql == "-" {
        args.sql = allot_data::text::decode(&read_stdin().context("cannot read the query")?)?;
    }
    let name = args.id.as_deref().map(QueryName::of_id).transpose()?;
    let job = Job::new(args)?;
    let session = job.prepare_session()?;
    if job.tables.is_empty() {
        return until_stopped(async { job.answer(session.await??).await? }).await;
    }
    if access.has_endpoints() || job.args.engine.tables.is_empty() {
        let client = job.args.lease.connect(access).await?;
        return closing(client, async |client| job.run(client, Some(access), session).await).await;
    }
    let own = Vec::from_iter(job.args.engine.tables.iter().map(|(name, _)| name));
    if let Some(table) = job.tables.iter().find(|table| !own.contains(table)) {
        bail!(
            "there is no table {table:?} among {own:?}. Add it with --table, or name a cluster with --endpoints"
        );
    }
    ensure!(job.args.replicas.is_none(), "--replicas needs a cluster. Name it with --endpoints");
    let data_dir = match name {
        // No id of `allot run` can name this folder, and no id of a query can leave it.
        Some(name) => job.args.state.join("sql queries").join(format!("id={name}")),
        None => job.scratch.path().await?.join("record"),
    };
    alone::with_client(&data_dir, async |client| job.run(client, None, session).await).await
}

fn read_stdin() -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes).map(|_| bytes)
}

fn plain(error: DataFusionError) -> anyhow::Error {
    anyhow!(in_words(&error))
}

impl Job {
    fn new(args: Args) -> Result<Self> {
        let (scratch, compute) = (Scratch::default(), args.engine.start_threads()?);
        let statement = statement::parse(&args.sql)?;
        Ok(Self { tables: statement::tables(&statement)?, args, statement, scratch, compute })
    }

    /// It takes some milliseconds, in which the query can get its ref.
    fn prepare_session(&self) -> Result<Session> {
        let (engine, scratch) = (&self.args.engine, self.scratch.clone());
        let session = session::build(own_share(engine)? / 4 * 3, engine.jobs(), scratch);
        Ok(AbortOnDropHandle::new(self.compute.spawn(session)))
    }

    async fn run(&self, client: &Client, cluster: Option<&Access>, session: Session) -> Result<()> {
        let transport = cluster.map(crate::transport).unwrap_or_default();
        let mut stop_requests = StopRequests::catch()?;
        let server = self.start_own_replica(client, &transport).await?;
        let local_replica = server.as_ref().map(|server| server.card(server.address().to_string()));
        let (scratch, is_alone) = (self.scratch.clone(), cluster.is_none());
        let options = self.options(transport)?.extras(Extras { local_replica, scratch, is_alone });
        let mut query = Query::start(client, options).await.map_err(plain)?;
        // It must outlive the query: if it were dropped first, it would stop the scans that are to go on.
        let mut answering = None;
        let answer = async {
            let session = self.open_tables(&mut query, session).await?;
            answering.insert(self.answer(session)).await?
        };
        let ended = tokio::select! {
            answered = answer => Ok(answered),
            signal = stop_requests.next() => Err(signal),
        };
        match ended {
            Ok(_) => query.finish().await,
            Err(Signal::TERM) if self.args.id.is_some() => drop(query),
            Err(_) => query.cancel().await,
        }
        if let Some(server) = server {
            server.stop().await;
        }
        ended.unwrap_or_else(|signal| Err(Exit::by(signal).into()))
    }

    async fn start_own_replica(
        &self,
        client: &Client,
        transport: &Transport,
    ) -> Result<Option<Server>> {
        let Self { args: Args { engine, .. }, scratch, compute, .. } = self;
        if engine.tables.is_empty() {
            return Ok(None);
        }
        let mut settings =
            engine.replica(LOCAL_REPLICA, transport.clone(), scratch.clone(), compute.clone())?;
        settings.memory_bytes = own_share(engine)?;
        Server::start(client, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, settings)
            .await
            .map(Some)
    }

    fn options(&self, transport: Transport) -> Result<QueryOptions> {
        let args = &self.args;
        let mut options = QueryOptions::new(&self.tables)
            .text(args.sql.trim())
            .buffer_bytes(own_share(&args.engine)? / 4)
            .insecure(transport.insecure);
        options = with(options, QueryOptions::tls_dir, transport.tls_dir);
        options = with(options, QueryOptions::id, args.id.as_ref());
        options = with(options, QueryOptions::replicas, args.replicas.map(Into::into));
        options = with(options, QueryOptions::wait, args.wait.map(Into::into));
        Ok(with(options, QueryOptions::task_bytes, args.task_bytes.map(|it| it.as_u64())))
    }

    async fn open_tables(&self, query: &mut Query, session: Session) -> Result<SessionState> {
        let mut tables = Vec::new();
        for name in &self.tables {
            tables.push((TableReference::bare(&**name), query.table(name).await.map_err(plain)?));
        }
        let context = SessionContext::new_with_state(session.await??);
        for (name, table) in tables {
            context.register_table(name, table)?;
        }
        for replica in query.left_out() {
            note!(
                "warning: replica {replica:?} is missing, so the answer lacks any files that only it has"
            );
        }
        let mut session = context.state();
        session.execution_props_mut().query_execution_start_time = query.started().map(Into::into);
        Ok(session)
    }

    fn answer(&self, session: SessionState) -> AbortOnDropHandle<Result<()>> {
        let (statement, format) = (self.statement.clone(), self.args.format);
        AbortOnDropHandle::new(self.compute.spawn(async move {
            let is_explained = matches!(statement, Statement::Explain(_));
            let rows = async {
                let plan = session.statement_to_plan(statement).await?;
                let reads_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
                reads_only.with_allow_statements(false).verify_plan(&plan)?;
                execute_stream(session.create_physical_plan(&plan).await?, session.task_ctx())
            };
            match (rows.await.map_err(plain)?, format) {
                (rows, print::Format::Table) if is_explained => print::plans(rows).await,
                (rows, format) => print::all(rows, format).await,
            }
        }))
    }
}

/// With tables of its own the process is both initiator and replica, and each has half of the memory.
fn own_share(engine: &Engine) -> Result<usize> {
    Ok(engine.memory_bytes()? / if engine.tables.is_empty() { 1 } else { 2 })
}

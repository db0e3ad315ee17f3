//! Why scans need refs. A mover shifts Parquet files between two storages while scans count their
//! rows without pause: first with refs, then without.
//!
//!     allot dev &
//!     cargo run --example moving_files

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_client::{
    Client, ErrorKind, HoldOptions, Names, Part, ReplicaOptions, Scan, ScanOptions,
};
use anyhow::{Result, ensure};
use parquet::data_type::Int64Type;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tokio::sync::watch;

const FILES: usize = 6;
const ROWS_PER_FILE: usize = 100;
const SCANS: usize = 40;

#[tokio::main]
async fn main() -> Result<()> {
    let endpoints = std::env::var("ALLOT_ENDPOINTS").unwrap_or("127.0.0.1:7400".into());
    let client = Client::connect(endpoints.split(',')).await?;
    let dir = tempfile::tempdir()?;
    let folders = ["east", "west"].map(|name| dir.path().join(name));
    folders.iter().try_for_each(fs::create_dir)?;
    (0..FILES)
        .try_for_each(|file| write_file(&folders[file % 2].join(format!("{file}.parquet"))))?;

    let (finished, is_finished) = watch::channel(false);
    let scans = async {
        for with_refs in [true, false] {
            let mut tally = BTreeMap::from([("right", 0), ("wrong", 0), ("failed", 0)]);
            for _ in 0..SCANS {
                tally
                    .entry(count_rows(&client, &folders, with_refs).await?)
                    .and_modify(|scans| *scans += 1);
            }
            let title = if with_refs { "with refs:" } else { "without refs:" };
            println!(
                "{title:14}{} right, {} wrong, {} failed",
                tally["right"], tally["wrong"], tally["failed"]
            );
            ensure!(!with_refs || tally["right"] == SCANS, "a scan with a ref saw data move");
        }
        finished.send_replace(true);
        Ok(())
    };
    let (moves, ()) = tokio::try_join!(keep_moving(&client, &folders, is_finished), scans)?;
    println!("{moves} files were moved meanwhile");
    client.close().await;
    Ok(())
}

/// A storage is only a name. These are named after their folders.
fn storages(folders: &[PathBuf; 2]) -> [String; 2] {
    folders.each_ref().map(|folder| folder.display().to_string())
}

async fn keep_moving(
    client: &Client,
    folders: &[PathBuf; 2],
    finished: watch::Receiver<bool>,
) -> Result<usize> {
    let mut moves = 0;
    while !*finished.borrow() {
        let name = format!("{}.parquet", moves % FILES);
        let mut paths = folders.each_ref().map(|folder| folder.join(&name));
        paths.sort_by_key(|path| !path.exists());
        let [from, to] = paths;

        let granted = client.hold_move(storages(folders), HoldOptions::default()).await?;
        let moving = granted.begin(format!("{from:?} to {to:?}")).await?;
        // As over a network, the file is for a moment in neither place.
        let in_transit = folders[0].with_file_name("in-transit");
        fs::rename(from, &in_transit)?;
        tokio::time::sleep(Duration::from_millis(10)).await;
        fs::rename(in_transit, to)?;
        moving.finish().await?;
        moves += 1;
    }
    Ok(moves)
}

async fn count_rows(
    client: &Client,
    folders: &[PathBuf; 2],
    with_ref: bool,
) -> Result<&'static str> {
    // A file that has moved away will not be back soon enough for a retry.
    let options = ScanOptions::new(2).attempts(1);
    let options = if with_ref { options.hold_ref(storages(folders)) } else { options };
    let scan = client.start_scan(&format!("moving-files-{}", std::process::id()), options).await?;
    let collect = async {
        let (mut commits, mut rows) = (scan.commits(), 0);
        while let Some(commit) = commits.next().await? {
            rows += String::from_utf8(commit.output)?.parse::<usize>()?;
        }
        anyhow::Ok(rows)
    };
    let counted = tokio::try_join!(collect, serve(&scan, &folders[0]), serve(&scan, &folders[1]));
    scan.close().await?;
    match counted {
        Ok((rows, ..)) => Ok(if rows == FILES * ROWS_PER_FILE { "right" } else { "wrong" }),
        Err(error)
            if error.downcast_ref().map(allot_client::Error::kind)
                == Some(ErrorKind::ScanFailed) =>
        {
            Ok("failed")
        }
        Err(error) => Err(error),
    }
}

async fn serve(scan: &Scan, folder: &Path) -> Result<()> {
    let part = |file: fs::DirEntry| Part::new(file.file_name().to_string_lossy(), 1, 1);
    let list = async || fs::read_dir(folder)?.map(|file| anyhow::Ok(part(file?))).collect();
    let replica =
        scan.join(ReplicaOptions::new(folder.to_string_lossy(), Names::Files), list).await?;
    while let Some(task) = replica.next().await? {
        _ = match SerializedFileReader::try_from(&*folder.join(task.part())) {
            Ok(file) => task.commit(file.metadata().row_group(0).num_rows().to_string()).await,
            Err(error) => task.fail(error.to_string()).await,
        };
    }
    Ok(())
}

fn write_file(path: &Path) -> Result<()> {
    let schema = parse_message_type("message table { required int64 x; }")?;
    let mut writer =
        SerializedFileWriter::new(File::create(path)?, Arc::new(schema), Arc::default())?;
    let mut group = writer.next_row_group()?;
    while let Some(mut column) = group.next_column()? {
        column.typed::<Int64Type>().write_batch(&[1; ROWS_PER_FILE], None, None)?;
        column.close()?;
    }
    group.close()?;
    Ok(writer.close().map(drop)?)
}

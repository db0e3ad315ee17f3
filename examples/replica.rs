//! Serves every scan whose id has a prefix, from a folder of text files. A line is a mark, and the
//! scan's spec is the word to look for.
//!
//!     cargo run --example replica -- NAME DIR PREFIX

use std::{fs, path::PathBuf};

use allot_client::{Client, Names, Part, ReplicaOptions, Scan};
use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let [_, name, dir, prefix] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: replica NAME DIR PREFIX");
    };
    let endpoints = std::env::var("ALLOT_ENDPOINTS").unwrap_or("127.0.0.1:7400".into());
    let mut scans = Client::connect(endpoints.split(',')).await?.watch_scans(prefix);
    loop {
        let serving = serve(scans.next().await?, name.clone(), dir.into());
        tokio::spawn(async { serving.await.inspect_err(|error| eprintln!("{error:?}")) });
    }
}

async fn serve(scan: Scan, name: String, dir: PathBuf) -> Result<()> {
    let word = str::from_utf8(scan.spec())?;
    let part = |file: fs::DirEntry| -> Result<Part> {
        let text = fs::read_to_string(file.path())?;
        Ok(Part::new(
            file.file_name().to_string_lossy(),
            text.lines().count() as u64,
            text.len() as u64,
        ))
    };
    let list = async || fs::read_dir(&dir)?.map(|file| part(file?)).collect();
    let replica = scan.join(ReplicaOptions::new(name, Names::Files), list).await?;

    while let Some(task) = replica.next().await? {
        let text = fs::read_to_string(dir.join(task.part()))?;
        let lines = text.lines().take(task.marks().end as usize).skip(task.marks().start as usize);
        let count = lines.filter(|line| line.contains(word)).count();
        // A task whose commit is refused goes to another replica, and this one carries on.
        _ = task.commit(count.to_string()).await;
    }
    Ok(())
}

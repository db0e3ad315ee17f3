//! What the disk and the network cost by themselves.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use anyhow::Result;

use crate::measure::Latencies;
use crate::servers::output_dir;

const SAMPLES: usize = 2000;

pub struct Floor {
    /// A small append and its fdatasync.
    pub sync: Latencies,
    /// The same while two more threads do so, as when three nodes share a disk.
    pub shared_sync: Latencies,
    pub round_trip: Latencies,
}

pub fn measure() -> Result<Floor> {
    let others = || [(); 2].map(|()| std::thread::spawn(syncs));
    let (sync, others, shared_sync) = (syncs()?, others(), syncs()?);
    others.into_iter().for_each(|other| _ = other.join());
    Ok(Floor { sync, shared_sync, round_trip: round_trips()? })
}

fn syncs() -> Result<Latencies> {
    let mut file = tempfile::tempfile_in(output_dir()?)?;
    sample(|| file.write_all(&[0; 128]).and_then(|()| file.sync_data()))
}

fn round_trips() -> Result<Latencies> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (mut near, (far, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    std::thread::spawn(move || {
        let mut byte = [0];
        while (&far).read_exact(&mut byte).and_then(|()| (&far).write_all(&byte)).is_ok() {}
    });
    sample(|| near.write_all(&[0]).and_then(|()| near.read_exact(&mut [0])))
}

fn sample(mut act: impl FnMut() -> io::Result<()>) -> Result<Latencies> {
    let time = |_| {
        let began = Instant::now();
        act().map(|()| began.elapsed())
    };
    Ok((0..SAMPLES).map(time).collect::<io::Result<_>>()?)
}

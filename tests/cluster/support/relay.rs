//! A TCP forwarder that can make its link long or narrow, or lead elsewhere.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// It runs on threads of its own, so that a busy test does not lengthen the link.
pub struct Relay {
    pub address: String,
    link: Arc<Mutex<Link>>,
}

#[derive(Default)]
struct Link {
    target: String,
    round_trip: Duration,
    time_per_byte: Duration,
    open: Vec<TcpStream>,
}

impl Relay {
    pub fn new(address: String, target: String) -> Self {
        let listener = TcpListener::bind(&address).unwrap();
        let link = Arc::new(Mutex::new(Link { target, ..Link::default() }));
        let weak = Arc::downgrade(&link);
        thread::spawn(move || {
            while let Ok((near, _)) = listener.accept()
                && let Some(link) = weak.upgrade()
            {
                thread::spawn(move || connect(near, link));
            }
        });
        Self { address, link }
    }

    /// Each packet takes from 80 to 100% of its half of this.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.link.lock().round_trip = round_trip;
    }

    /// For each way of each connection that is made from now on.
    pub fn narrow_to(&self, bytes_per_second: u32) {
        self.link.lock().time_per_byte = Duration::from_secs(1) / bytes_per_second;
    }

    /// How many it has carried since it was last led elsewhere.
    pub fn connections(&self) -> usize {
        self.link.lock().open.len()
    }

    /// Leaves the connections that are open, as a name does that comes to mean another address.
    pub fn lead_new_connections_to(&self, target: String) {
        self.link.lock().target = target;
    }

    /// Breaks the connections that are open.
    pub fn lead_to(&self, target: String) {
        let mut link = self.link.lock();
        link.target = target;
        link.open.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.lead_to(String::new());
    }
}

fn connect(near: TcpStream, link: Arc<Mutex<Link>>) -> io::Result<()> {
    // The handshake of TCP.
    let round_trip = link.lock().round_trip;
    thread::sleep(round_trip);
    let mut state = link.lock();
    let far = TcpStream::connect(&state.target)?;
    state.open.push(near.try_clone()?);
    for (from, to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        to.set_nodelay(true)?;
        let (link, time_per_byte) = (link.clone(), state.time_per_byte);
        thread::spawn(move || carry(from, to, &link, time_per_byte));
    }
    Ok(())
}

fn carry(mut from: TcpStream, mut to: TcpStream, link: &Mutex<Link>, time_per_byte: Duration) {
    let (packets, under_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        _ = under_way.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            thread::sleep(time_per_byte * bytes.len() as u32);
            to.write_all(&bytes)
        });
        _ = to.shutdown(Shutdown::Both);
    });
    let (mut buffer, mut dice) = (vec![0; 64 << 10], fastrand::Rng::with_seed(1));
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        let delay = link.lock().round_trip.mul_f64(0.4 + 0.1 * dice.f64());
        _ = packets.send((Instant::now() + delay, buffer[..bytes].into()));
    }
}

//! An HTTP forwarder that can delay, refuse, hold and cut requests, and counts what it carries.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// What happens to a request.
pub enum Fate {
    Pass,
    #[allow(dead_code, reason = "the benchmarks use it")]
    Delay(Duration),
    /// It is answered here, with this status and S3's code for it.
    Refuse(u16, &'static str),
    /// The connection is closed before the store sees it.
    Drop,
    /// The connection is closed after so many bytes of the answer.
    Cut(u64),
    /// The store never sees it, and the connection stays open.
    Hold,
    /// The store carries it out, and no answer comes.
    HoldAnswer,
}

/// It gets a request's first line, such as `GET /lake/a HTTP/1.1`.
type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

pub struct Front {
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    rule: Mutex<Rule>,
    answered_bytes: AtomicU64,
}

impl Front {
    pub fn new(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let rule: Rule = Box::new(|_| Fate::Pass);
        let shared = Arc::new(Shared { rule: Mutex::new(rule), answered_bytes: 0.into() });
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || {
            while let Ok((near, _)) = listener.accept()
                && let Some(shared) = weak.upgrade()
            {
                let far = TcpStream::connect(&target);
                thread::spawn(move || {
                    let far = far?;
                    _ = carry_requests(&near, &far, shared);
                    near.shutdown(Shutdown::Both).and(far.shutdown(Shutdown::Both))
                });
            }
        });
        Self { address, shared }
    }

    pub fn set_rule(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Those since the last call, with the headers.
    pub fn take_answered_bytes(&self) -> u64 {
        self.shared.answered_bytes.swap(0, SeqCst)
    }
}

fn carry_requests(
    mut near: &TcpStream,
    mut far: &TcpStream,
    shared: Arc<Shared>,
) -> io::Result<()> {
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    // None while the answer is held.
    let allowance = Arc::new(Mutex::new(Some(u64::MAX)));
    let (from, to, counts, left) =
        (far.try_clone()?, near.try_clone()?, shared.clone(), allowance.clone());
    thread::spawn(move || {
        _ = carry_answers(&from, &to, &counts.answered_bytes, &left);
        to.shutdown(Shutdown::Both)
    });
    let mut requests = BufReader::new(near);
    loop {
        let (line, request) = read_request(&mut requests)?;
        let fate = shared.rule.lock()(line.trim_end());
        *allowance.lock() = Some(u64::MAX);
        match fate {
            Fate::Pass => {}
            Fate::Delay(time) => thread::sleep(time),
            Fate::Cut(bytes) => *allowance.lock() = Some(bytes),
            Fate::HoldAnswer => *allowance.lock() = None,
            Fate::Drop => return Ok(()),
            Fate::Hold => continue,
            Fate::Refuse(status, code) => {
                // As S3 does, it repeats the request with its credentials.
                let echo = String::from_utf8_lossy(&request).replace(['&', '<'], " ");
                let echo = echo.split("\r\n\r\n").next().unwrap_or_default().replace("\r\n", " ");
                let body = format!(
                    "<Error><Code>{code}</Code><Message>No.</Message><Request>{echo}</Request></Error>"
                );
                let sent = if line.starts_with("HEAD") { "" } else { &body };
                let answer =
                    format!("HTTP/1.1 {status} No\r\ncontent-length: {}\r\n\r\n{sent}", body.len());
                near.write_all(answer.as_bytes())?;
                continue;
            }
        }
        far.write_all(&request)?;
    }
}

/// Its first line, and all of it.
fn read_request(from: &mut impl BufRead) -> io::Result<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut request = head.clone().into_bytes();
    request.resize(head.len() + length.unwrap_or(0), 0);
    from.read_exact(&mut request[head.len()..])?;
    Ok((head.lines().next().unwrap_or_default().into(), request))
}

fn carry_answers(
    mut from: &TcpStream,
    mut to: &TcpStream,
    count: &AtomicU64,
    allowance: &Mutex<Option<u64>>,
) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        let mut allowance = allowance.lock();
        let Some(left) = allowance.as_mut() else { continue };
        let sent = (*left).min(length as u64);
        *left -= sent;
        drop(allowance);
        count.fetch_add(sent, SeqCst);
        to.write_all(&buffer[..sent as usize])?;
        if sent < length as u64 {
            break;
        }
    }
    Ok(())
}

//! One host's way onto the simulated network: connecting, listening, reading and writing.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{IpAddr, SocketAddr};
use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use allot_transport::{Io, Port};
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::sleep;

use super::network::{Backlog, Host, Network, Segment};

/// What a program gets that asks for any port. No real coordinator is likely to have it.
const DEFAULT_PORT: u16 = 4;

#[derive(Clone)]
pub struct Interface {
    pub network: Network,
    pub host: Host,
}

impl RefUnwindSafe for Interface {}

impl std::fmt::Debug for Interface {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "host {}", self.host)
    }
}

impl Interface {
    pub fn address_of(host: Host) -> SocketAddr {
        ([127, 0, 0, host], DEFAULT_PORT).into()
    }

    async fn shake_hands(self, to: SocketAddr) -> io::Result<Box<dyn Io>> {
        let IpAddr::V4(ip) = to.ip() else { return Err(ErrorKind::HostUnreachable.into()) };
        let (from, host) = (self.host, ip.octets()[3]);
        let travel = |from, to| Duration::from_micros(self.network.wires().travel_time(from, to));
        let is_cut = |from, to| self.network.wires().is_cut(from, to);
        sleep(travel(from, host) + travel(host, from)).await;
        while is_cut(from, host) || is_cut(host, from) {
            let pause = self.network.wires().handshake_pause();
            sleep(Duration::from_micros(pause)).await;
        }
        let wires = &mut *self.network.wires();
        if wires.refuses(from, host) || !wires.listeners.contains_key(&to) {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let pipe = wires.open(from, host);
        let backlog = wires.listeners.entry(to).or_default();
        backlog.pipes.push_back(pipe ^ 1);
        wires.woken.extend(backlog.acceptor.take().map(|waker| (host, waker)));
        Ok(Box::new(Stream { network: self.network.clone(), pipe }))
    }
}

impl allot_transport::Network for Interface {
    fn connect(&self, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        Box::pin(self.clone().shake_hands(to))
    }

    fn bind(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let address = if address.port() == 0 { Self::address_of(self.host) } else { address };
        Ok(Box::new(Listener { network: self.network.clone(), address }))
    }
}

struct Listener {
    network: Network,
    address: SocketAddr,
}

impl Port for Listener {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn listen(&mut self) -> io::Result<()> {
        self.network.wires().listeners.insert(self.address, Backlog::default());
        Ok(())
    }

    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Io>, SocketAddr)>> {
        Box::pin(std::future::poll_fn(|context| {
            let mut wires = self.network.wires();
            let backlog = wires.listeners.get_mut(&self.address).ok_or(ErrorKind::NotConnected)?;
            let Some(pipe) = backlog.pipes.pop_front() else {
                backlog.acceptor = Some(context.waker().clone());
                return Poll::Pending;
            };
            let stream: Box<dyn Io> = Box::new(Stream { network: self.network.clone(), pipe });
            Poll::Ready(Ok((stream, Interface::address_of(wires.pipe(pipe).to))))
        }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut wires = self.network.wires();
        let backlog = wires.listeners.remove(&self.address).unwrap_or_default();
        backlog.pipes.into_iter().for_each(|pipe| wires.close(pipe));
    }
}

/// One end of a connection.
struct Stream {
    network: Network,
    /// The one that it writes to.
    pipe: u64,
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut wires = self.network.wires();
        let pipe = wires.pipe(self.pipe ^ 1);
        match &pipe.end {
            Some(Segment::Reset) => return Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            None if pipe.arrived.is_empty() => {
                pipe.reader = Some(context.waker().clone());
                return Poll::Pending;
            }
            _ => {}
        }
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(pipe.arrived.len()));
        let count = pipe.arrived.read(room)?;
        buffer.advance(count);
        pipe.bytes -= count;
        let writer = pipe.writer.take().map(|waker| (pipe.from, waker));
        wires.woken.extend(writer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut wires = self.network.wires();
        if wires.pipe(self.pipe ^ 1).end == Some(Segment::Reset) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let (window_bytes, pipe) = (wires.window_bytes, wires.pipe(self.pipe));
        let (room, mut data) = (window_bytes - pipe.bytes, Vec::new());
        if room == 0 {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        for slice in slices {
            data.extend_from_slice(&slice[..slice.len().min(room - data.len())]);
        }
        let count = data.len();
        pipe.bytes += count;
        wires.send(self.pipe, Segment::Data(data));
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.wires().send(self.pipe, Segment::Close);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.wires().close(self.pipe);
    }
}

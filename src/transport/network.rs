//! The seam through which every connection of a client or a coordinator is made.
//!
//! [`Tcp`] is the kernel's network, and the simulation has another. Host names are looked up before
//! an address gets here.

use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;
use std::panic::RefUnwindSafe;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

const BACKLOG: u32 = 1024;

/// One end of a connection.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The client's options hold one, and must keep all their auto traits.
pub trait Network: Debug + Send + Sync + RefUnwindSafe {
    fn connect(&self, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Io>>>;

    fn bind(&self, address: SocketAddr) -> io::Result<Box<dyn Port>>;
}

/// An address that is taken. It refuses connections until it listens.
pub trait Port: Send + Sync {
    fn address(&self) -> SocketAddr;

    fn listen(&mut self) -> io::Result<()>;

    /// Also returns where the connection comes from. It is safe to cancel.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Io>, SocketAddr)>>;
}

#[derive(Debug)]
pub struct Tcp;

impl Network for Tcp {
    fn connect(&self, to: SocketAddr) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(to).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Io>)
        })
    }

    fn bind(&self, address: SocketAddr) -> io::Result<Box<dyn Port>> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Box::new(TcpPort { address: socket.local_addr()?, bound: Some(socket), listener: None }))
    }
}

struct TcpPort {
    address: SocketAddr,
    bound: Option<TcpSocket>,
    listener: Option<TcpListener>,
}

impl Port for TcpPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn listen(&mut self) -> io::Result<()> {
        if let Some(socket) = self.bound.take() {
            self.listener = Some(socket.listen(BACKLOG)?);
        }
        Ok(())
    }

    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Io>, SocketAddr)>> {
        Box::pin(async {
            let listener = self.listener.as_ref().ok_or(io::ErrorKind::NotConnected)?;
            let (stream, from) = listener.accept().await?;
            // It fails only on a connection that is lost already, which its first read will show.
            _ = stream.set_nodelay(true);
            Ok((Box::new(stream) as Box<dyn Io>, from))
        })
    }
}

//! Accepts connections, shakes hands, and serves HTTP on them.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use allot_transport::{Holder, Io, Port};
use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tower::ServiceExt;

use super::connection::Connection;
use super::gate::Gate;
use super::strangers::Strangers;
use super::tls::{self, Tls};
use crate::consensus::line::{PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES};

/// How long a refused client gets to read why.
const PARTING_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const TLS_HANDSHAKE: u8 = 0x16;
const NEEDS_TLS: &str = "it needs TLS, and was shown no certificate. Give --tls-dir";

struct Socket {
    io: Box<dyn Io>,
    /// Known from the handshake. The node then speaks first, which tells the client that it is accepted.
    is_http2: bool,
    may_be_peer: bool,
}

impl Socket {
    fn plain(io: Box<dyn Io>) -> Self {
        Self { io, is_http2: false, may_be_peer: false }
    }
}

/// The port of clients and peers.
pub(super) async fn serve_main(port: Box<dyn Port>, tls: Option<Arc<Tls>>, gate: Arc<Gate>) {
    let lender = gate.budget.clone();
    let strangers = Strangers::new(gate.budget.files / 8, move || lender.free_tickets());
    accept(port, strangers, move |(stream, from), is_known| {
        let (gate, tls) = (gate.clone(), tls.clone());
        async move {
            let serve = |socket, holder| {
                let (gate, connection) =
                    (gate.clone(), Arc::new(Connection::new(holder, is_known)));
                speak(socket, move |request| gate.clone().pass(connection.clone(), request))
            };
            let Some(tls) = tls else {
                return serve(Socket { may_be_peer: true, ..Socket::plain(stream) }, None).await;
            };
            let files = tls.present();
            let Ok((socket, holder, chain)) = greet(&files.acceptor, &gate, stream, from).await
            else {
                gate.metrics.failed_handshakes.inc();
                return;
            };
            // Dropping the socket ends its calls. The client hears why when it connects again.
            tokio::select! {
                biased;
                () = gate.revokes(&holder) => {}
                () = tls.distrusts(&chain, &files) => {}
                () = serve(socket, Some(holder.clone())) => {}
            }
        }
    })
    .await;
}

/// The port of the status page, or of the probes.
pub(super) async fn serve_plain(port: Box<dyn Port>, files: u64, routes: Router) {
    accept(port, Strangers::new(files / 16, || 0), move |(stream, _), _| {
        let routes = routes.clone();
        speak(Socket::plain(stream), move |request| routes.clone().oneshot(request))
    })
    .await;
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    mut port: Box<dyn Port>,
    mut strangers: Strangers<impl Fn() -> u64>,
    serve: impl Fn((Box<dyn Io>, SocketAddr), Arc<AtomicBool>) -> F,
) {
    let mut tasks = JoinSet::new();
    loop {
        strangers.make_room().await;
        let accepted = tokio::select! {
            accepted = port.accept() => accepted,
            () = strangers.one_has_overstayed() => continue,
        };
        let Ok(accepted) = accepted else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let is_known = Arc::<AtomicBool>::default();
        strangers.note(tasks.spawn(serve(accepted, is_known.clone())), is_known);
        while tasks.try_join_next().is_some() {}
    }
}

/// A client that is refused is told why, in a form that it can read.
async fn greet(
    acceptor: &TlsAcceptor,
    gate: &Gate,
    stream: Box<dyn Io>,
    from: SocketAddr,
) -> io::Result<(Socket, Holder, Vec<CertificateDer<'static>>)> {
    let mut stream = BufReader::with_capacity(1, stream);
    if stream.fill_buf().await? != [TLS_HANDSHAKE] {
        return Err(turn_away(Socket::plain(Box::new(stream)), NEEDS_TLS.into()).await);
    }
    let stream = match acceptor.accept(stream).into_fallible().await {
        Ok(stream) => stream,
        Err((error, mut stream)) => {
            let why = tls::refusal(&error);
            tracing::debug!(error = %why, %from, "refused a handshake");
            // Closing with data unread would reset the connection, and lose the alert.
            _ = timeout(PARTING_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            return Err(error);
        }
    };
    let session = stream.get_ref().1;
    let chain = session.peer_certificates().unwrap_or_default().to_vec();
    let holder = Holder::of(chain.first().ok_or(io::ErrorKind::PermissionDenied)?);
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let may_be_peer = holder.as_ref().is_ok_and(|holder| holder.is_coordinator);
    let socket = Socket { io: Box::new(stream), is_http2, may_be_peer };
    let holder = holder.map_err(|error| error.to_string());
    match holder.and_then(|holder| gate.check_not_revoked(&holder).map(|()| holder)) {
        Ok(holder) => Ok((socket, holder, chain)),
        Err(why) => Err(turn_away(socket, why).await),
    }
}

async fn turn_away(socket: Socket, why: String) -> io::Error {
    let refuse = move |_| {
        let mut refusal: Response<Body> = Status::unauthenticated(&why).into_http();
        // For HTTP clients, to which a gRPC error would look like a success.
        *refusal.status_mut() = axum::http::StatusCode::UNAUTHORIZED;
        std::future::ready(Ok(refusal))
    };
    _ = timeout(PARTING_TIME, speak(socket, refuse)).await;
    io::ErrorKind::PermissionDenied.into()
}

async fn speak<F>(socket: Socket, answer: impl Fn(Request<Body>) -> F + Clone + Send + 'static)
where
    F: Future<Output = Result<Response<Body>, Infallible>> + Send + 'static,
{
    let mut builder = auto::Builder::new(TokioExecutor::new());
    if socket.is_http2 {
        builder = builder.http2_only();
    }
    if socket.may_be_peer {
        builder.http2().initial_connection_window_size(WINDOW_BYTES);
    }
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(10 * PING_INTERVAL)
        .keep_alive_timeout(4 * PING_TIMEOUT)
        // A follower has a call open for each read that it forwards, and cancels them all at once.
        .max_concurrent_streams(65_536)
        .max_pending_accept_reset_streams(65_536);
    let service = tower::service_fn(move |request: Request<_>| answer(request.map(Body::new)));
    _ = builder.serve_connection(TokioIo::new(socket.io), TowerToHyperService::new(service)).await;
}

//! Accepts connections and bounds what clients can hold: time, sockets and memory.
//!
//! At a limit the oldest connection is closed, not the newest refused, so that stuck clients
//! cannot lock out a health check or a scrape.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use hyper::body::Body;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rocetap_control::{DESCRIPTOR_REMEDY, is_out_of_descriptors};
use rocetap_watchdog::Heartbeat;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Gate;
use crate::lock;

const MAX_CONNECTIONS: usize = 128;
const MAX_UNSENT_BYTES: u64 = 64 << 20;
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIME: Duration = Duration::from_secs(5);
/// For a whole exchange: a connection carries one request.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const BEAT_EVERY: Duration = Duration::from_secs(1);
const LINGER_TIME: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
const TLS_HANDSHAKE_BYTE: u8 = 0x16;
const TLS_ONLY: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"error\":\"this port speaks TLS: use https://\"}";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Receiving,
    /// The wait is ours, not the client's.
    Answering,
    Sending(u64),
}

#[derive(Default)]
pub(crate) struct Connections {
    /// Oldest first.
    open: BTreeMap<u64, (AbortHandle, Stage)>,
    /// Connections closed for taking too long or to make room.
    pub dropped: u64,
}

impl Connections {
    fn advance(&mut self, id: u64, stage: Stage) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.1 = stage;
        }
        while self.unsent_bytes() > MAX_UNSENT_BYTES
            && self.close_oldest(|other, stage| other != id && matches!(stage, Stage::Sending(_)))
        {}
    }

    fn unsent_bytes(&self) -> u64 {
        self.open.values().map(|(_, stage)| if let Stage::Sending(bytes) = stage { *bytes } else { 0 }).sum()
    }

    fn make_room(&mut self) {
        if self.open.len() >= MAX_CONNECTIONS && !self.close_oldest(|_, stage| stage != Stage::Answering) {
            self.close_oldest(|_, _| true);
        }
    }

    fn close_oldest(&mut self, eligible: impl Fn(u64, Stage) -> bool) -> bool {
        let oldest = self.open.iter().find(|(id, (_, stage))| eligible(**id, *stage)).map(|(id, _)| *id);
        let Some((task, _)) = oldest.and_then(|id| self.open.remove(&id)) else { return false };
        task.abort();
        self.dropped += 1;
        true
    }
}

/// Needs a single-threaded runtime: a connection is entered in the table before its task first runs.
pub(super) async fn accept(
    listener: TcpListener,
    router: Router,
    gate: Arc<Gate>,
    connections: Arc<Mutex<Connections>>,
) {
    let heartbeat = Heartbeat::start("the HTTP server");
    let mut complained_at: Option<Instant> = None;
    for id in 0.. {
        heartbeat.beat();
        let Ok(accepted) = timeout(BEAT_EVERY, listener.accept()).await else { continue };
        match accepted {
            Ok((stream, peer)) => {
                let task =
                    tokio::spawn(serve(id, peer, stream, gate.tls(), router.clone(), connections.clone()));
                let mut connections = lock(&connections);
                connections.make_room();
                connections.open.insert(id, (task.abort_handle(), Stage::Receiving));
            }
            Err(error) => {
                if is_out_of_descriptors(&error)
                    && complained_at.is_none_or(|at| at.elapsed() > COMPLAIN_EVERY)
                {
                    complained_at = Some(Instant::now());
                    tracing::warn!("new connections have to wait; {DESCRIPTOR_REMEDY}");
                }
                // It passes as connections end.
                sleep(Duration::from_millis(100)).await;
            }
        }
        // Lets the newcomer be read before a burst of others can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve(
    id: u64,
    peer: SocketAddr,
    mut stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    connections: Arc<Mutex<Connections>>,
) {
    let timed_out = match tls {
        Some(tls) => match timeout(HEAD_TIME, shake_hands(&mut stream, tls)).await {
            Ok(Some(stream)) => exchange(id, peer, stream, router, &connections).await,
            Ok(None) => false,
            Err(_) => true,
        },
        None => exchange(id, peer, &mut stream, router, &connections).await,
    };
    if !timed_out {
        lock(&connections).advance(id, Stage::Sending(0));
        // Closing on an unread body resets the connection, and the client would miss our refusal.
        let _ = timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }
    let mut connections = lock(&connections);
    connections.open.remove(&id);
    connections.dropped += u64::from(timed_out);
}

/// A client that fails is told why: by TLS, or in plain HTTP if it spoke that.
async fn shake_hands(
    stream: &mut TcpStream,
    tls: TlsAcceptor,
) -> Option<impl AsyncRead + AsyncWrite + Unpin> {
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    if first == [TLS_HANDSHAKE_BYTE] {
        return tls.accept(stream).await.ok();
    }
    stream.write_all(TLS_ONLY.as_bytes()).await.ok()?;
    stream.shutdown().await.ok().and(None)
}

/// Returns whether it timed out.
async fn exchange(
    id: u64,
    peer: SocketAddr,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    connections: &Mutex<Connections>,
) -> bool {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<_>| async {
        request.extensions_mut().insert(peer);
        lock(connections).advance(id, Stage::Answering);
        let Ok(response) = router.call(request).await;
        lock(connections).advance(id, Stage::Sending(response.body().size_hint().lower()));
        Ok::<_, Infallible>(response)
    });
    let exchange = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    match timeout(CONNECTION_TIME, exchange).await {
        Ok(result) => result.is_err_and(|error| error.is_timeout()),
        Err(_) => true,
    }
}

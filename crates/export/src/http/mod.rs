//! The HTTP server, on a thread of its own.

mod connections;
mod error;
mod lane;
mod mode;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::oneshot;

use self::connections::Connections;
use self::error::ApiError;
use self::lane::Lane;
use crate::{Appliance, ModeStore, lock};

/// With nothing published for this long, the statistics thread counts as stuck.
const STALE_AFTER: Duration = Duration::from_secs(30);

/// What the server answers from. The statistics and the names join it as fields.
pub struct Sources {
    pub modes: Arc<ModeStore>,
}

/// What the handlers share.
struct App {
    sources: Sources,
    appliance: Mutex<(Arc<Appliance>, Instant)>,
    connections: Arc<Mutex<Connections>>,
    changes: Lane,
}

fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/api/v1/mode", get(mode::get).put(mode::put))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such route: docs/api.md lists them"))
        .with_state(app)
}

/// Takes no lock that slow work holds.
async fn health(State(app): State<Arc<App>>) -> (StatusCode, String) {
    let (appliance, published) = lock(&app.appliance).clone();
    let fault = match appliance.workers.iter().position(|worker| !worker.alive) {
        Some(worker) => format!("worker {worker} has stopped"),
        None if published.elapsed() > STALE_AFTER && !appliance.input_ended => {
            "the statistics thread is stuck".into()
        }
        None => return (StatusCode::OK, "ok\n".into()),
    };
    (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}: see the log, and restart\n"))
}

/// Serves until it is dropped. Its threads inherit the CPU affinity of the thread that starts it.
pub struct Server {
    app: Arc<App>,
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(listener: TcpListener, sources: Sources, appliance: Appliance) -> io::Result<Self> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().thread_name("http-work").enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let app = Arc::new(App {
            sources,
            appliance: Mutex::new((Arc::new(appliance), Instant::now())),
            connections: Arc::default(),
            changes: Lane::default(),
        });
        runtime.spawn(connections::accept(listener, router(app.clone()), app.connections.clone()));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("http".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { app, address, running: Some((stop, thread)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Call it about once a second, from the statistics thread: `/healthz` fails after 30 s without.
    pub fn publish(&self, appliance: Appliance) {
        *lock(&self.app.appliance) = (Arc::new(appliance), Instant::now());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

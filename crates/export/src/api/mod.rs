//! The HTTP server, on a thread of its own. It reads snapshots and the history, and hands changes
//! of mode to the control store.

mod access;
mod connections;
mod downloads;
mod error;
mod findings;
mod groups;
mod health;
mod history;
mod hosts;
mod lists;
mod mode;
mod page;
mod period;
mod queue;
mod report;
mod scope;
mod scrape;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use rocetap_control::{Names, Store};
use rocetap_findings::Reader;
use rocetap_history::History;
use serde::Serialize;
use tokio::sync::oneshot;

use self::access::Guard;
pub use self::access::{Access, AccessError, AccessSettings, Gate, HostName, TlsFiles, tls_provider};
use self::connections::Connections;
use self::error::ApiError;
pub use self::health::Health;
pub(crate) use self::history::Series;
use self::period::Cache;
use self::queue::Queue;
use crate::prometheus::Metrics;
use crate::records::Demand;
use crate::{Appliance, lock};

const LAST_REQUESTS_TIME: Duration = Duration::from_secs(2);

/// What the server answers from.
pub struct Sources {
    pub gate: Arc<Gate>,
    pub history: Arc<History>,
    pub demand: Arc<Demand>,
    pub stats: Reader,
    pub control: Arc<Store>,
}

/// What handlers and the collector read.
pub(crate) struct Shared {
    pub history: Arc<History>,
    demand: Arc<Demand>,
    periods: Cache,
    pub stats: Reader,
    pub control: Arc<Store>,
    appliance: Mutex<Arc<Appliance>>,
    connections: Arc<Mutex<Connections>>,
}

impl Shared {
    pub fn names(&self) -> Arc<Names> {
        self.control.names()
    }

    pub fn appliance(&self) -> Arc<Appliance> {
        lock(&self.appliance).clone()
    }

    /// What has died or is stuck. It takes no lock that slow work holds.
    fn fault(&self) -> Option<String> {
        let dead_worker = self.appliance().workers.iter().position(|worker| !worker.alive);
        let failure = rocetap_watchdog::failure().map(|failure| failure.to_string());
        failure.or(dead_worker.map(|worker| format!("worker {worker} has stopped")))
    }

    pub fn dropped_connections(&self) -> u64 {
        lock(&self.connections).dropped
    }
}

struct App {
    shared: Arc<Shared>,
    metrics: Arc<Metrics>,
    scrapes: Queue,
    queries: Queue,
    changes: Queue,
}

impl App {
    /// Whatever reads the statistics goes through here: on the server's own thread it would hold up `/healthz`.
    async fn query(
        &self,
        answer: impl FnOnce(&Shared) -> Result<Response, ApiError> + Send + 'static,
    ) -> Result<Response, ApiError> {
        let shared = self.shared.clone();
        self.queries.run(move || answer(&shared)).await
    }
}

/// A request for an unknown path is told the known ones, which is also how tests/api/spec.rs learns them.
fn router(app: App, guard: Guard) -> Router {
    let routes = [
        ("/", get(page::document)),
        ("/healthz", get(health)),
        ("/metrics", get(scrape::get)),
        ("/api/v1/report", get(report::get)),
        ("/api/v1/pairs", get(lists::pairs)),
        ("/api/v1/flows", get(lists::flows)),
        ("/api/v1/groups", get(groups::get)),
        ("/api/v1/findings", get(findings::get)),
        ("/api/v1/history", get(history::get)),
        ("/api/v1/bundle", get(downloads::bundle)),
        ("/api/v1/capture", post(downloads::capture)),
        ("/api/v1/mode", get(mode::get).put(mode::put)),
        ("/api/v1/watch", post(mode::watch)),
    ];
    let paths = routes.each_ref().map(|(path, _)| format!("`{path}`")).join(", ");
    let unknown = format!("no such route: expected one of {paths}; see docs/api.md");
    (routes.into_iter().fold(Router::new(), |router, (path, methods)| router.route(path, methods)))
        .nest("/page", page::routes())
        .fallback(async move || ApiError::new(StatusCode::NOT_FOUND, unknown))
        .method_not_allowed_fallback(async || {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong method: the Allow header lists the right ones",
            )
        })
        .layer(middleware::from_fn_with_state(Arc::new(guard), access::guard))
        .with_state(Arc::new(app))
}

fn json(value: &impl Serialize) -> Response {
    Json(value).into_response()
}

async fn health(State(app): State<Arc<App>>) -> (StatusCode, String) {
    match app.shared.fault() {
        Some(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}: see the log, and restart\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

/// Serves until it is dropped. Its threads inherit the CPU affinity of the thread that starts it.
pub struct Server {
    shared: Arc<Shared>,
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
        let shared = Arc::new(Shared {
            history: sources.history,
            demand: sources.demand,
            periods: Cache::default(),
            stats: sources.stats,
            control: sources.control,
            appliance: Mutex::new(Arc::new(appliance)),
            connections: Arc::default(),
        });
        let entered = runtime.enter();
        let app = App {
            shared: shared.clone(),
            metrics: Arc::new(Metrics::new(shared.clone())),
            scrapes: Queue::new(),
            queries: Queue::new(),
            changes: Queue::new(),
        };
        drop(entered);
        let guard = Guard {
            gate: sources.gate.clone(),
            control: shared.control.clone(),
            listens_on_loopback: address.ip().to_canonical().is_loopback(),
        };
        runtime.spawn(connections::accept(
            listener,
            router(app, guard),
            sources.gate,
            shared.connections.clone(),
        ));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("http".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            // A request that waits for a disk must not hold up the exit.
            runtime.shutdown_timeout(LAST_REQUESTS_TIME);
        })?;
        Ok(Self { shared, address, running: Some((stop, thread)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn health(&self) -> Health {
        Health(self.shared.clone())
    }

    /// Call it about once a second.
    pub fn publish(&self, appliance: Appliance) {
        *lock(&self.shared.appliance) = Arc::new(appliance);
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

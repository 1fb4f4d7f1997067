//! Runs slow requests off the server's thread, one at a time, and refuses those that find the queue full.

use std::panic::{AssertUnwindSafe, catch_unwind};

use axum::response::{IntoResponse, Response};
use rocetap_watchdog::Heartbeat;
use tokio::task::{JoinError, spawn_blocking};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

use super::error::ApiError;

const MAX_WAITING: usize = 32;

struct Job(Box<dyn FnOnce() -> Response + Send>);

/// Scrapes, queries and mode changes each have a queue, so that none waits behind another kind.
pub(super) struct Queue(BoxCloneSyncService<Job, Response, ApiError>);

impl Queue {
    /// Needs a runtime to be entered.
    pub fn new() -> Self {
        let service = ServiceBuilder::new()
            .map_response(|ended: Result<Response, JoinError>| ended.unwrap_or_else(|_| failed()))
            .map_err(ApiError::from)
            .load_shed()
            // The buffer's own task holds one more.
            .buffer(MAX_WAITING - 1)
            // A job runs on when its client has gone, and must hold its permit until it ends.
            .map_future(tokio::spawn)
            .concurrency_limit(1)
            .service_fn(|job: Job| spawn_blocking(|| run_watched(job)));
        Self(BoxCloneSyncService::new(service))
    }

    pub async fn run<T: IntoResponse>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Response, ApiError> {
        let job = Job(Box::new(|| job().into_response()));
        self.0.clone().oneshot(job).await
    }
}

/// A job that hangs ends the process, while one that panics fails only its request.
fn run_watched(Job(job): Job) -> Response {
    let heartbeat = Heartbeat::start("an HTTP request");
    heartbeat.beat_slow();
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| failed())
}

fn failed() -> Response {
    ApiError::internal().into_response()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::task::{JoinHandle, yield_now};

    use super::*;

    fn on_runtime(test: impl Future<Output = ()>) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test);
    }

    /// Returns once the request has gone as far as it can: the runtime has one thread.
    async fn request(queue: &Arc<Queue>, job: impl FnOnce() + Send + 'static) -> JoinHandle<u16> {
        let queue = queue.clone();
        let client = tokio::spawn(async move { queue.run(job).await.into_response().status().as_u16() });
        for _ in 0..10 {
            yield_now().await;
        }
        client
    }

    #[test]
    fn a_full_queue_refuses_at_once_though_the_running_job_has_lost_its_client() {
        on_runtime(async {
            let (queue, (release, held)) = (Arc::new(Queue::new()), std::sync::mpsc::channel::<()>());
            request(&queue, move || _ = held.recv()).await.abort();
            let mut waiting = Vec::new();
            for _ in 0..MAX_WAITING {
                waiting.push(request(&queue, || ()).await);
            }
            assert_eq!(request(&queue, || ()).await.await.unwrap(), 503);
            drop(release);
            for client in waiting {
                assert_eq!(client.await.unwrap(), 200);
            }
            assert_eq!(request(&queue, || ()).await.await.unwrap(), 200);
        });
    }

    #[test]
    fn a_panic_fails_its_own_request_alone() {
        on_runtime(async {
            let queue = Arc::new(Queue::new());
            assert_eq!(request(&queue, || panic!("on purpose")).await.await.unwrap(), 500);
            assert_eq!(request(&queue, || ()).await.await.unwrap(), 200);
            assert_eq!(rocetap_watchdog::failure(), None);
        });
    }
}

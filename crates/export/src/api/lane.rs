//! Runs slow work off the server's thread, one job at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use rocetap_watchdog::Heartbeat;
use tokio::sync::{Mutex, Semaphore};

use super::error::ApiError;

const MAX_WAITING: usize = 32;

/// Scrapes, queries and mode changes each have a lane, so that none waits behind another kind.
pub(crate) struct Lane {
    places: Semaphore,
    /// When the next job may start.
    turn: Arc<Mutex<Instant>>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { places: Semaphore::new(MAX_WAITING), turn: Arc::new(Mutex::new(Instant::now())) }
    }
}

impl Lane {
    /// After a job the lane rests for as long as the job took, which leaves the statistics to their
    /// own thread however hard clients ask.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let _place = self.places.try_acquire().map_err(|_| {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting: retry in a second")
        })?;
        let mut turn = self.turn.clone().lock_owned().await;
        tokio::time::sleep_until((*turn).into()).await;
        // The turn moves into the job, which runs on even if its client has gone.
        let task = tokio::task::spawn_blocking(move || {
            let start = Instant::now();
            let heartbeat = Heartbeat::start("an HTTP request");
            heartbeat.beat_slow();
            let result = catch_unwind(AssertUnwindSafe(job)).ok();
            *turn = Instant::now() + start.elapsed();
            result
        });
        task.await.ok().flatten().ok_or_else(|| {
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed: see the log")
        })
    }
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;

    use super::*;

    #[test]
    fn a_full_lane_refuses_at_once_and_then_recovers() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let lane = Arc::new(Lane::default());
        let (release, held) = crossbeam::channel::bounded::<()>(0);
        runtime.block_on(async {
            let waiting = (0..MAX_WAITING).map(|_| {
                let (lane, held) = (lane.clone(), held.clone());
                tokio::spawn(async move { lane.run(move || held.recv()).await.is_ok() })
            });
            let waiting: Vec<_> = waiting.collect();
            while lane.places.available_permits() > 0 {
                tokio::task::yield_now().await;
            }
            assert_eq!(lane.run(|| ()).await.into_response().status(), StatusCode::SERVICE_UNAVAILABLE);
            drop(release);
            for job in waiting {
                assert!(job.await.unwrap());
            }
            assert!(lane.run(|| ()).await.is_ok());
        });
    }
}

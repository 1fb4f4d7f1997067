//! SIGHUP. Each reload has a thread that nobody waits for, so a file that blocks holds up neither the exit nor
//! the reload that follows its repair.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rocetap_control::{Store, with_descriptor_remedy};
use rocetap_export::{Access, AccessSettings, Gate};
use rocetap_history::lock;

use super::exposure;
use crate::config::Config;

const MAX_UNDER_WAY: usize = 8;
const SLOW: Duration = Duration::from_secs(5);

/// What a reload reads, and what it changes.
pub struct Reloadable {
    pub config_path: Option<PathBuf>,
    pub flags: AccessSettings,
    pub running: Config,
    pub address: SocketAddr,
    pub control: Arc<Store>,
    pub gate: Arc<Gate>,
}

pub struct Reloads {
    target: Arc<Reloadable>,
    /// The number of the latest one that has read its files.
    latest: Arc<Mutex<u64>>,
    started: u64,
    is_wanted: bool,
    /// Each with its start, until it has been called slow.
    under_way: Vec<(JoinHandle<()>, Option<Instant>)>,
}

impl Reloads {
    pub fn new(target: Reloadable) -> Self {
        Self {
            target: Arc::new(target),
            latest: Arc::default(),
            started: 0,
            is_wanted: false,
            under_way: Vec::new(),
        }
    }

    pub fn ask(&mut self) {
        self.is_wanted = true;
        if self.under_way.len() == MAX_UNDER_WAY {
            tracing::warn!("this reload has to wait for one of the {MAX_UNDER_WAY} before it");
        }
    }

    /// Call it often. It never waits.
    pub fn advance(&mut self) {
        self.under_way.retain(|(thread, _)| !thread.is_finished());
        for (_, start) in &mut self.under_way {
            if start.take_if(|start| start.elapsed() > SLOW).is_some() {
                tracing::warn!(
                    "a reload is still waiting for a file, and the old settings stay; check its mount"
                );
            }
        }
        if self.under_way.len() == MAX_UNDER_WAY || !std::mem::take(&mut self.is_wanted) {
            return;
        }
        self.started += 1;
        let (target, latest, number) = (self.target.clone(), self.latest.clone(), self.started);
        let reload = move || match target.reload(&latest, number) {
            Ok(what) => tracing::info!("{what}"),
            Err(error) => {
                tracing::error!("nothing is changed: {}", with_descriptor_remedy(format!("{error:#}")))
            }
        };
        match thread::Builder::new().name("reload".into()).spawn(reload) {
            Ok(thread) => self.under_way.push((thread, Some(Instant::now()))),
            Err(error) => tracing::error!("nothing is changed: cannot start a thread: {error}"),
        }
    }
}

impl Reloadable {
    /// Says what it did.
    fn reload(&self, latest: &Mutex<u64>, number: u64) -> Result<&'static str> {
        ensure!(
            self.config_path.is_some() || self.flags.read_token_file.is_some() || self.flags.tls.is_some(),
            "SIGHUP reads --config again, and none was given"
        );
        let new = self.config_path.as_deref().map(Config::load).transpose()?;
        let loaded = new.as_ref().map(|new| new.control().load()).transpose()?;
        let in_force = new.as_ref().unwrap_or(&self.running);
        let access = Access::load(&in_force.access(&self.flags), loaded.as_ref().and_then(|it| it.token()))?;

        let mut latest = lock(latest);
        if *latest > number {
            return Ok("a later reload has overtaken one that waited");
        }
        *latest = number;
        let has_applied_config = loaded.map(|loaded| self.control.apply(loaded)).transpose()?.is_some();
        exposure::log(self.address, &access);
        self.gate.replace(access);
        if let Some(path) = self.config_path.as_ref().filter(|_| in_force.needs_restart_after(&self.running))
        {
            tracing::warn!("the other changes to {} take a restart", path.display());
        }
        Ok(match has_applied_config {
            true => "the mode, the thresholds, the tokens, the certificate and the names are read again",
            false => "the read token and the certificate are read again",
        })
    }
}

//! From a fault to a person: the scrape, the notification, the runbook and the dashboard.

#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/alertmanager.rs"]
mod debian_alertmanager;
#[path = "../rig/mod.rs"]
mod rig;
#[path = "../common/tls.rs"]
mod tls;

mod alertmanager;
mod dashboard;
mod delivery;
mod fabric;
mod minutes;
mod runbook;
mod series;

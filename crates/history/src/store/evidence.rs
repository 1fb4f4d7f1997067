//! Findings, and the packets that are kept with them.

use std::sync::Arc;

use rocetap_findings::Finding;
use rocetap_stats::{Sighting, TraceEntry, TraceKind};
use rocetap_track::{Endpoint, HostPair, LinkType, Qpn, Vni};
use rocetap_wire::Packet;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Result, Store, signed};

#[derive(Serialize, Deserialize)]
struct StoredSighting {
    time_ns: u64,
    hosts: (Endpoint, Endpoint, u32),
    qpn: u32,
    is_sample: bool,
    dot: Option<(u32, TraceKind)>,
    /// With pcap's number for the link type.
    headers: Option<(u32, u32, Box<[u8]>)>,
}

impl From<&Sighting> for StoredSighting {
    fn from(Sighting { time_ns, hosts, qpn, is_sample, dot, headers }: &Sighting) -> Self {
        Self {
            time_ns: *time_ns,
            hosts: (hosts.src, hosts.dst, hosts.vni.bits()),
            qpn: qpn.get(),
            is_sample: *is_sample,
            dot: dot.map(|dot| (dot.psn, dot.kind)),
            headers: headers.clone().map(|(link, len, mut data)| {
                Packet::blank_values(link, &mut data);
                (link.to_pcap(), len, data)
            }),
        }
    }
}

impl From<StoredSighting> for Sighting {
    fn from(
        StoredSighting { time_ns, hosts: (src, dst, vni), qpn, is_sample, dot, headers }: StoredSighting,
    ) -> Self {
        Self {
            time_ns,
            hosts: HostPair { src, dst, vni: Vni::from_bits(vni) },
            qpn: Qpn::new(qpn),
            is_sample,
            dot: dot.map(|(psn, kind)| TraceEntry { time_ns, psn, kind }),
            headers: headers.and_then(|(link, len, data)| Some((LinkType::from_pcap(link)?, len, data))),
        }
    }
}

impl Store {
    pub fn findings(&self) -> Result<Vec<Finding>> {
        let mut query = self.db.prepare("SELECT json FROM findings")?;
        let all =
            query.query_map([], |row| row.get::<_, String>(0))?.collect::<rusqlite::Result<Vec<_>>>()?;
        let findings = Vec::from_iter(all.iter().filter_map(|json| serde_json::from_str(json).ok()));
        if let damaged @ 1.. = all.len() - findings.len() {
            tracing::warn!("skipped {damaged} damaged findings of the history");
        }
        Ok(findings)
    }

    pub fn put_findings(&self, changed: &[(String, Option<Arc<Finding>>)]) -> Result<()> {
        for (id, finding) in changed {
            match finding.as_deref().and_then(|finding| serde_json::to_string(finding).ok()) {
                Some(json) => self
                    .db
                    .prepare_cached("INSERT OR REPLACE INTO findings VALUES (?, ?)")?
                    .execute([id, &json])?,
                None => {
                    self.db.execute("DELETE FROM exhibits WHERE finding = ?", [id])?;
                    self.db.execute("DELETE FROM findings WHERE id = ?", [id])?
                }
            };
        }
        Ok(())
    }

    pub fn add_exhibit(&self, finding: &str, sightings: &[Sighting]) -> Result<()> {
        let stored = postcard::to_stdvec(&Vec::from_iter(sightings.iter().map(StoredSighting::from)));
        let values = params![finding, stored.expect("plain data, written to memory")];
        self.db.prepare_cached("INSERT INTO exhibits VALUES (?, ?)")?.execute(values)?;
        Ok(())
    }

    pub fn exhibits(&self, finding: &str) -> Result<Vec<Sighting>> {
        let mut query =
            self.db.prepare_cached("SELECT sightings FROM exhibits WHERE finding = ? ORDER BY rowid")?;
        let mut all = Vec::new();
        for stored in query.query_map([finding], |row| row.get::<_, Vec<u8>>(0))? {
            all.extend(
                postcard::from_bytes::<Vec<StoredSighting>>(&stored?)
                    .into_iter()
                    .flatten()
                    .map(Sighting::from),
            );
        }
        Ok(all)
    }

    /// Removes the oldest, if they take more than so many bytes. Returns whether it did.
    pub(super) fn evict_exhibit(&self, max_bytes: u64) -> Result<bool> {
        let is_over =
            self.number("SELECT ifnull(sum(length(sightings)), 0) FROM exhibits")? > signed(max_bytes);
        Ok(is_over
            && self.db.execute("DELETE FROM exhibits WHERE rowid = (SELECT min(rowid) FROM exhibits)", [])?
                > 0)
    }
}

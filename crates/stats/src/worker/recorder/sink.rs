//! Where each of a tracker's events goes: into the deltas, and as a record if someone wants it singly.

use rocetap_track::{
    Connection, Crossing, Hang, Incident, Io, IoKey, LinkSample, Mark, Memory, Message, MtuSign, NcclKey,
    PauseFrame, Psn, Sink, Spell, Standing, Tally, TracedPacket, Traffic,
};

use super::{Marks, Progress, Recorder, has_room};
use crate::Span;
use crate::handoff::{Item, NcclEvent, Record, Records, Rows};

impl Recorder {
    #[inline(never)]
    pub(super) fn count(&mut self, tally: Tally) {
        let when = self.marks.time_of(&tally, self.now_ns);
        self.deltas.totals.count(&tally, when);
        self.itemise(|marks| (when, Item::Tally(Box::new(tally), marks.grid_shift)));
    }

    /// `record` is given the place of the headers.
    #[inline(always)]
    fn record(&mut self, headers: &[u8], record: impl FnOnce(std::ops::Range<usize>) -> Record) {
        if self.records.is_full() && !self.send_records() {
            return self.deltas.totals.losses.dropped_samples += 1;
        }
        let start = self.records.headers.len();
        self.records.headers.extend_from_slice(headers);
        self.records.list.push(record(start..start + headers.len()));
    }

    #[inline(always)]
    fn itemise(&mut self, item: impl FnOnce(&Marks) -> (Span, Item)) {
        if self.is_itemised {
            std::hint::cold_path();
            let (when, item) = item(&self.marks);
            self.record(&[], |_| Record::Item(when, item));
        }
    }

    #[cold]
    fn itemise_traffic(&mut self, traffic: &Traffic) {
        if let Some(more) = self.marks.itemise(traffic) {
            self.itemise(|marks| (marks.confine((more.start_ns, more.end_ns)), Item::Traffic(more)));
        }
    }

    #[inline(never)]
    fn show_message(&mut self, message: &Message) {
        self.deltas.follow_watch_list();
        self.record(&[], |_| Record::Message(*message));
    }
}

impl Sink for Recorder {
    #[inline(always)]
    fn message(&mut self, message: &Message) {
        if message.watched || self.sends_messages {
            self.show_message(message);
        }
        self.deltas.message(message);
    }

    #[inline(always)]
    fn wants_crossings(&self) -> bool {
        self.digests.is_some()
    }

    #[inline(always)]
    fn next_crossing(&mut self, flow: u64, psn: Psn, time_ns: u64) -> bool {
        self.digests.as_mut().is_some_and(|digests| digests.add_next(flow, psn, time_ns))
    }

    #[inline(always)]
    fn crossing(&mut self, packet: &Crossing) {
        if let Some(full) = self.digests.as_mut().and_then(|digests| digests.add(packet)) {
            self.send_digest(&full);
        }
    }

    /// Only a file's time leaps for want of packets.
    fn leap(&mut self, from_ns: u64, to_ns: u64, tally: &mut Tally) {
        if !self.may_wait {
            return;
        }
        self.close_digests(usize::MAX);
        if self.records.len() > 0 {
            self.send_records();
        }
        self.deltas.apply_waiting();
        self.deltas.age(to_ns);
        // A history puts totals at the time of their hand-over.
        if self.is_chronicled && from_ns > 0 {
            self.count(std::mem::take(tally));
            self.deltas.totals.now_ns = from_ns;
            if let Some(channel) = self.channel.as_ref().filter(|it| has_room(it, &it.totals, true)) {
                channel.totals.swap(&mut self.deltas.totals);
            }
        }
        self.deltas.fill(&mut self.rows, &mut { Progress::ALL_TABLES }, from_ns, usize::MAX);
        match &self.channel {
            Some(channel) => _ = has_room(channel, &channel.rows, true) && channel.rows.swap(&mut self.rows),
            None => self.earlier_rows.push(std::mem::replace(&mut self.rows, Rows::new(Memory::Growing))),
        }
        self.rows.since_ns = Some(to_ns);
    }

    fn mark(&mut self, mut mark: Mark<'_>) -> u64 {
        self.count(mark.take_tally());
        if self.is_itemised {
            mark.peek_traffic(|traffic| self.itemise_traffic(traffic));
        }
        self.marks.pass(mark.time_ns, if self.is_itemised { mark.host_pairs() } else { 0 })
    }

    fn incident(&mut self, incident: &Incident) {
        self.deltas.follow_watch_list();
        let is_traced = self.deltas.incident(incident);
        if is_traced || incident.watched || self.is_itemised {
            self.record(&[], |_| Record::Incident(*incident, is_traced));
        }
    }

    #[inline]
    fn traffic(&mut self, traffic: &Traffic) -> bool {
        if self.is_itemised {
            self.itemise_traffic(traffic);
            return self.deltas.traffic(&self.marks.settle(traffic));
        }
        self.deltas.traffic(traffic)
    }

    #[inline]
    fn queueing_delay(&mut self, delay_ns: u64) {
        self.itemise(|marks| (marks.confine((0, 0)), Item::QueueingDelay(delay_ns)));
        self.deltas.queueing_delay(delay_ns);
    }

    fn connection(&mut self, connection: &Connection) {
        self.itemise(|_| (Span::at(connection.time_ns), Item::Connection(*connection)));
        self.deltas.connection(connection);
    }

    fn hang(&mut self, hang: &Hang) {
        self.deltas.hang(hang);
    }

    fn spell(&mut self, connection: &NcclKey, spell: &Spell) {
        self.deltas.nccl(connection, NcclEvent::Spell(*spell));
    }

    fn standing(&mut self, connection: &NcclKey, standing: &Standing) {
        self.deltas.nccl(connection, NcclEvent::Standing(*standing));
    }

    fn mtu_sign(&mut self, sign: &MtuSign) {
        self.deltas.mtu_sign(sign);
    }

    fn link_sample(&mut self, sample: &LinkSample) {
        self.deltas.link_sample(sample);
    }

    fn sampled_packet(&mut self, sampled: &TracedPacket, headers: &[u8]) {
        // No measurement is lost with it, so it takes only room that is free.
        if self.is_chronicled && !self.records.is_full() {
            self.record(&headers[..headers.len().min(Records::MAX_HEADERS)], |place| {
                Record::Sample(*sampled, place)
            });
        }
    }

    fn pause(&mut self, frame: &PauseFrame) {
        self.itemise(|_| (Span::at(frame.time_ns), Item::Pause(*frame)));
        self.deltas.pause(frame);
    }

    #[inline]
    fn io_started(&mut self, key: &IoKey) {
        self.deltas.io_started(key);
    }

    #[inline]
    fn io(&mut self, io: &Io) {
        self.deltas.io(io);
        if self.outbox.as_mut().is_some_and(|outbox| !outbox.send_io(io)) {
            self.deltas.totals.losses.dropped_samples += 1;
        }
        if io.watched || self.sends_ios {
            self.record(&[], |_| Record::Io(*io));
        }
    }

    fn traced_packet(&mut self, traced: &TracedPacket, headers: &[u8]) {
        self.deltas.follow_watch_list();
        let is_traced = self.deltas.traced_packet(traced);
        if is_traced || traced.watched {
            let kept = if traced.watched || self.is_chronicled {
                headers.len().min(Records::MAX_HEADERS)
            } else {
                0
            };
            self.record(&headers[..kept], |place| Record::TracedPacket(*traced, is_traced, place));
        }
    }
}

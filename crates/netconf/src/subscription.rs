//! One session's place in the stream of events: RFC 5277.

use rocetap_control::Time;

use crate::filter::Filter;
use crate::module::{NOTIFICATION, STREAMS};
use crate::server::Shared;
use crate::xml::Element;

pub const STREAM: &str = "NETCONF";

pub struct Subscription {
    filter: Filter,
    next: usize,
    is_replaying: bool,
    stop: Option<Time>,
    pub is_complete: bool,
}

fn notification(time: Time, content: Element) -> Element {
    Element::new("notification", [Element::leaf("eventTime", time), content]).within(NOTIFICATION)
}

impl Subscription {
    pub fn new(shared: &Shared, filter: Filter, start: Option<Time>, stop: Option<Time>) -> Self {
        let next = shared.events().first_since(start);
        Self { filter, next, is_replaying: start.is_some(), stop, is_complete: false }
    }

    /// The notifications that are due. `None` if it has fallen so far behind that some are lost.
    pub fn take_due(&mut self, shared: &Shared) -> Option<impl Iterator<Item = Element>> {
        let now = Time::now();
        let events = shared.events().from(self.next)?;
        self.next += events.len();
        self.is_complete = self.stop.is_some_and(|stop| stop < now);
        let marks = [
            ("replayComplete", std::mem::take(&mut self.is_replaying)),
            ("notificationComplete", self.is_complete),
        ];
        let marks = marks.into_iter().filter(|(_, is_due)| *is_due);
        let marks = marks.map(move |(name, _)| notification(now, Element::new(name, []).within(STREAMS)));
        let wanted = events.into_iter().filter_map(|(time, event)| {
            let content = event.content();
            let is_wanted =
                self.stop.is_none_or(|stop| time <= stop) && self.filter.select(content.clone()).is_some();
            is_wanted.then(|| notification(time, content))
        });
        Some(wanted.chain(marks))
    }
}

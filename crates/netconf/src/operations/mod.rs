//! What each operation does, and its answer.

mod datastore;
mod parameters;

use rocetap_control::{Author, Time, WatchOrder};

use self::parameters::parameters;
use crate::error::RpcError;
use crate::filter::Filter;
use crate::module::{self, BASE, MONITORING, NOTIFICATION, OURS};
use crate::server::Shared;
use crate::subscription::{STREAM, Subscription};
use crate::xml::Element;

type Answer = Result<Element, RpcError>;

/// What operations see of their session.
pub struct Context<'a> {
    pub shared: &'a Shared,
    pub id: u32,
    pub author: Author,
    pub subscription: Option<Subscription>,
    pub is_closing: bool,
}

fn ok() -> Answer {
    Ok(Element::new("ok", []))
}

impl Context<'_> {
    pub fn perform(&mut self, operation: &Element) -> Answer {
        match (&*operation.namespace, &*operation.name) {
            (BASE, "get") => self.get(operation),
            (BASE, "get-config") => self.get_config(operation),
            (BASE, "edit-config") => self.edit_config(operation),
            (BASE, "copy-config") => self.copy_config(operation),
            (BASE, "delete-config") => Err(RpcError::protocol(
                "invalid-value",
                "the only datastore is running, which cannot be deleted",
            )),
            (BASE, "validate") => self.validate(operation),
            (BASE, "lock") => self.lock(operation),
            (BASE, "unlock") => self.unlock(operation),
            (BASE, "close-session") => self.close_session(operation),
            (BASE, "kill-session") => self.kill_session(operation),
            (NOTIFICATION, "create-subscription") => self.create_subscription(operation),
            (MONITORING, "get-schema") => get_schema(operation),
            (OURS, "add-watch") => self.add_watch(operation),
            (namespace, name) => Err(RpcError::protocol(
                "operation-not-supported",
                format!("there is no operation {name} of the namespace {namespace:?}"),
            )),
        }
    }

    /// The lock is free by the time that the client has its answer.
    fn close_session(&mut self, operation: &Element) -> Answer {
        let [] = parameters(operation, [])?;
        self.shared.sources.control.unlock(self.id);
        self.is_closing = true;
        ok()
    }

    fn kill_session(&self, operation: &Element) -> Answer {
        let [session] = parameters(operation, ["session-id"])?;
        match session.parsed()?.ok_or_else(|| session.missing())? {
            id if id == self.id => Err(session.invalid("a session ends itself with close-session")),
            id if self.shared.end_session(id) => {
                tracing::info!("{} has killed session {id}", self.author.name);
                ok()
            }
            id => Err(session.invalid(format!("there is no session {id}"))),
        }
    }

    fn create_subscription(&mut self, operation: &Element) -> Answer {
        let [stream, filter, start_time, stop_time] =
            parameters(operation, ["stream", "filter", "startTime", "stopTime"])?;
        stream.choice(&[(STREAM, ())])?;
        let (start, stop) = (start_time.parsed::<Time>()?, stop_time.parsed()?);
        let bad = |name, message| Err(RpcError::protocol("bad-element", message).about(name));
        match (start, stop) {
            _ if self.subscription.is_some() => {
                Err(RpcError::protocol("operation-failed", "this session already has a subscription"))
            }
            (None, Some(_)) => Err(start_time.missing()),
            (Some(start), _) if start > Time::now() => bad("startTime", "startTime is in the future"),
            (Some(start), Some(stop)) if stop < start => bad("stopTime", "stopTime is before startTime"),
            _ => {
                self.subscription =
                    Some(Subscription::new(self.shared, Filter::of(filter.given)?, start, stop));
                ok()
            }
        }
    }

    fn add_watch(&self, operation: &Element) -> Answer {
        let (hosts, others): (Vec<_>, _) =
            operation.children.iter().cloned().partition(|it| it.is(OURS, "host"));
        let others = Element { children: others, ..operation.clone() };
        let [host, seconds] = parameters(&others, ["host", "seconds"])?;
        if hosts.is_empty() || host.given.is_some() {
            return Err(host.missing());
        }
        let watch = hosts.iter().map(|it| it.value().parse().map_err(|why| host.invalid(why)));
        let order = WatchOrder { watch: watch.collect::<Result<_, _>>()?, for_seconds: seconds.parsed()? };
        let (_, end) = self.shared.sources.control.watch(order, &self.author)?;
        end.map_or_else(ok, |end| Ok(Element::leaf("until", end).within(OURS)))
    }
}

fn get_schema(operation: &Element) -> Answer {
    let [identifier, version, format] = parameters(operation, ["identifier", "version", "format"])?;
    let is_ours = identifier.required()?.value() == module::NAME
        && version.given.is_none_or(|version| ["", module::REVISION].contains(&version.value()))
        && format.given.is_none_or(|format| format.value().rsplit(':').next() == Some("yang"));
    if !is_ours {
        let only =
            format!("the only schema is {}, version {}, in the format yang", module::NAME, module::REVISION);
        return Err(RpcError::application("invalid-value", only));
    }
    Ok(Element::leaf("data", module::TEXT).within(MONITORING))
}

//! One client's session, from the hellos to its end.

use std::io::{self, ErrorKind, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rocetap_control::{Author, printable};

use crate::error::RpcError;
use crate::events::MAX_EVENTS;
use crate::framing::{Broken, Decoder, Framing, MAX_MESSAGE_BYTES};
use crate::module::{self, BASE, BASE_1_0, BASE_1_1};
use crate::operations::Context;
use crate::relay::read_line;
use crate::server::Shared;
use crate::sessions::increment;
use crate::xml::{self, Attribute, Element, Unreadable};

const HELLO_TIME: Duration = Duration::from_secs(60);
const WRITE_TIME: Duration = Duration::from_secs(60);
const NOTIFY_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("it was closed")]
    Closed,
    #[error("the connection was closed")]
    Disconnected,
    #[error("its hello {0}")]
    BadHello(String),
    #[error("{0}")]
    Broken(String),
    #[error("it fell over {MAX_EVENTS} notifications behind")]
    Behind,
    #[error("it read nothing for {WRITE_TIME:?}")]
    Stuck,
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::WouldBlock { Self::Stuck } else { Self::Disconnected }
    }
}

struct Session<'a> {
    stream: &'a UnixStream,
    decoder: Decoder,
    context: Context<'a>,
}

/// However a session ends, its lock and its place go with it.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.context.shared.end_session(self.context.id);
    }
}

pub fn run(shared: &Shared, id: u32, stream: &UnixStream, user: &str) {
    let author = Author { name: format!("NETCONF session {id} of {user}"), session: Some(id) };
    let context = Context { shared, id, author, subscription: None, is_closing: false };
    let mut session = Session { stream, decoder: Decoder::default(), context };
    let Err(end) = session.converse();
    let name = &session.context.author.name;
    match end {
        End::Closed | End::Disconnected => tracing::info!("{name} has ended"),
        _ => tracing::warn!("{name} is dropped: {}", printable(&end.to_string())),
    }
    let mut sessions = shared.sessions();
    match end {
        End::BadHello(_) => increment(&mut sessions.bad_hellos),
        End::Closed => {}
        _ if sessions.members.contains_key(&id) => increment(&mut sessions.dropped),
        _ => {}
    }
}

impl Session<'_> {
    fn converse(&mut self) -> Result<std::convert::Infallible, End> {
        self.greet()?;
        loop {
            self.notify()?;
            match self.decoder.take() {
                Ok(Some(message)) => self.answer(&message)?,
                Ok(None) => self.receive(self.context.subscription.as_ref().map(|_| NOTIFY_EVERY))?,
                Err(broken) => return Err(self.refuse_stream(broken)),
            }
        }
    }

    fn greet(&mut self) -> Result<(), End> {
        let (shared, id, started) = (self.context.shared, self.context.id, Instant::now());
        self.stream.set_read_timeout(Some(HELLO_TIME))?;
        self.stream.set_write_timeout(Some(WRITE_TIME))?;
        self.stream.write_all(b"\n")?;
        if let Ok(host) = read_line(self.stream)?.parse::<IpAddr>() {
            self.context.author.name += &format!(" from {host}");
            shared.sessions().members.entry(id).and_modify(|member| member.host = Some(host));
        }
        tracing::info!("{} has begun", self.context.author.name);
        let capabilities = Element::new("capabilities", []).with_leaves("capability", module::capabilities());
        self.send(Element::new("hello", [capabilities, Element::leaf("session-id", id)]).within(BASE))?;
        let hello = loop {
            let left = HELLO_TIME.checked_sub(started.elapsed()).filter(|left| !left.is_zero());
            match self
                .decoder
                .take_hello()
                .map_err(|_| End::BadHello("is too long or badly framed".into()))?
            {
                Some(hello) => break hello,
                None if left.is_some() => self.receive(left)?,
                None => return Err(End::BadHello(format!("took over {HELLO_TIME:?}"))),
            }
        };
        self.decoder.framing = framing_after(&hello).map_err(End::BadHello)?;
        Ok(())
    }

    /// Also returns when nothing has come in that time.
    fn receive(&mut self, patience: Option<Duration>) -> Result<(), End> {
        let mut bytes = [0; 16 << 10];
        self.stream.set_read_timeout(patience)?;
        match self.stream.read(&mut bytes) {
            Ok(0) => return Err(End::Disconnected),
            Ok(len) => self.decoder.feed(&bytes[..len]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn send(&self, message: Element) -> io::Result<()> {
        send(self.stream, self.decoder.framing, message)
    }

    fn notify(&mut self) -> Result<(), End> {
        let Context { shared, id, subscription, .. } = &mut self.context;
        let Some(current) = subscription else { return Ok(()) };
        for notification in current.take_due(shared).ok_or(End::Behind)? {
            send(self.stream, self.decoder.framing, notification)?;
            shared.sessions().count(*id, |counts| &mut counts.notifications);
        }
        subscription.take_if(|subscription| subscription.is_complete);
        Ok(())
    }

    fn answer(&mut self, message: &[u8]) -> Result<(), End> {
        let Context { shared, id, .. } = self.context;
        // What a killed session had already sent is not carried out.
        if !shared.sessions().members.contains_key(&id) {
            return Err(End::Disconnected);
        }
        let rpc = match xml::read(message) {
            Ok(rpc) => rpc,
            Err(unreadable) => return Ok(self.refuse_unreadable(unreadable)?),
        };
        let result = operation_of(&rpc);
        shared.sessions().count(
            id,
            if result.is_ok() { |counts| &mut counts.rpcs } else { |counts| &mut counts.bad_rpcs },
        );
        let result = result.and_then(|operation| self.context.perform(operation));
        self.reply(rpc.attributes, result)?;
        if self.context.is_closing { Err(End::Closed) } else { Ok(()) }
    }

    fn reply(&self, attributes: Vec<Attribute>, result: Result<Element, RpcError>) -> io::Result<()> {
        let content = result.unwrap_or_else(|error| {
            self.context.shared.sessions().count(self.context.id, |counts| &mut counts.errors);
            error.into_element()
        });
        self.send(Element { attributes, ..Element::new("rpc-reply", [content]).within(BASE) })
    }

    fn refuse_unreadable(
        &self,
        Unreadable { is_over_a_limit, cause, attributes }: Unreadable,
    ) -> io::Result<()> {
        self.context.shared.sessions().count(self.context.id, |counts| &mut counts.bad_rpcs);
        let tag = match self.decoder.framing {
            _ if is_over_a_limit => "too-big",
            Framing::Chunks => "malformed-message",
            // RFC 6241 forbids the other tag toward a client of NETCONF 1.0.
            Framing::EndMark => "operation-failed",
        };
        self.reply(attributes, Err(RpcError::rpc(tag, cause)))
    }

    fn refuse_stream(&self, broken: Broken) -> End {
        let (is_over_a_limit, cause, attributes) = match broken {
            Broken::TooBig(start) => (
                true,
                format!("the message is over the limit of {MAX_MESSAGE_BYTES} bytes"),
                xml::read(&start).map_or_else(|error| error.attributes, |rpc| rpc.attributes),
            ),
            Broken::BadChunk => (
                false,
                "both hellos offered NETCONF 1.1, and the message is not in its chunks".into(),
                Vec::new(),
            ),
        };
        let _ = self.refuse_unreadable(Unreadable { is_over_a_limit, cause: cause.clone(), attributes });
        End::Broken(cause)
    }
}

fn send(mut stream: &UnixStream, framing: Framing, message: Element) -> io::Result<()> {
    stream.write_all(&framing.frame(&format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>{message}")))
}

fn framing_after(hello: &[u8]) -> Result<Framing, String> {
    let hello = xml::read(hello).map_err(|error| format!("cannot be read: {}", error.cause))?;
    let offers = |base| {
        hello.child("capabilities").is_some_and(|all| all.children.iter().any(|it| it.value() == base))
    };
    if !hello.is(BASE, "hello") {
        Err(format!("is no hello element of {BASE}"))
    } else if hello.child("session-id").is_some() {
        Err("has a session-id, which only a server's may".into())
    } else if offers(BASE_1_1) {
        Ok(Framing::Chunks)
    } else if offers(BASE_1_0) {
        Ok(Framing::EndMark)
    } else {
        Err(format!("offers neither {BASE_1_0} nor {BASE_1_1}"))
    }
}

fn operation_of(rpc: &Element) -> Result<&Element, RpcError> {
    if !rpc.is(BASE, "rpc") {
        return Err(RpcError::rpc("unknown-element", format!("a request is an rpc element of {BASE}"))
            .about(&rpc.name));
    }
    if !rpc.attributes.iter().any(|attribute| attribute.name == "message-id") {
        let error = RpcError::rpc("missing-attribute", "an rpc needs a message-id");
        return Err(error.info("bad-attribute", "message-id").about("rpc"));
    }
    match &rpc.children[..] {
        [operation] => Ok(operation),
        [] => Err(RpcError::protocol("missing-element", "the rpc holds no operation").about("rpc")),
        [_, second, ..] => {
            Err(RpcError::rpc("unknown-element", "an rpc holds one operation").about(&second.name))
        }
    }
}

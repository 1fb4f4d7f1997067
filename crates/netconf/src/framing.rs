//! RFC 6242: where one message ends and the next begins. It does no I/O, and takes bytes in any portions.

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
const END_MARK: &[u8] = b"]]>]]>";
const END_OF_CHUNKS: &[u8] = b"\n##\n";
/// That of a chunk of 4294967295 bytes.
const LONGEST_HEADER: usize = 13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Framing {
    /// NETCONF 1.0, and every hello.
    #[default]
    EndMark,
    Chunks,
}

/// After either, there is no telling where the next message begins.
#[derive(Debug, PartialEq, Eq)]
pub enum Broken {
    /// With what has come of it.
    TooBig(Vec<u8>),
    BadChunk,
}

impl Framing {
    pub fn frame(self, message: &str) -> Vec<u8> {
        match self {
            Self::EndMark => [message.as_bytes(), END_MARK].concat(),
            Self::Chunks => {
                [format!("\n#{}\n", message.len()).as_bytes(), message.as_bytes(), END_OF_CHUNKS].concat()
            }
        }
    }
}

#[derive(Default)]
pub struct Decoder {
    pub framing: Framing,
    unread: Vec<u8>,
    /// How much of `unread` starts no end mark.
    searched: usize,
    /// The chunks so far, and the bytes that the last still lacks.
    message: Vec<u8>,
    lacking: usize,
}

impl Decoder {
    /// Take all messages before feeding more, and it holds no more than one message and one portion.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
    }

    pub fn take(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        match self.framing {
            Framing::EndMark => self.take_to_end_mark(),
            Framing::Chunks => self.take_chunks(),
        }
    }

    /// ncclient sends its hello in chunks if ours has reached it first.
    pub fn take_hello(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        if self.unread.starts_with(b"\n#") {
            self.framing = Framing::Chunks;
        }
        self.take()
    }

    fn take_to_end_mark(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        let found = self.unread[self.searched..].windows(END_MARK.len()).position(|it| it == END_MARK);
        self.searched =
            found.map_or(self.unread.len().saturating_sub(END_MARK.len() - 1), |at| self.searched + at);
        if self.searched > MAX_MESSAGE_BYTES {
            return Err(Broken::TooBig(std::mem::take(&mut self.unread)));
        }
        Ok(found.map(|_| {
            let len = std::mem::take(&mut self.searched);
            self.unread.drain(..len + END_MARK.len()).take(len).collect()
        }))
    }

    fn take_chunks(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        let mut rest = &self.unread[..];
        let taken = loop {
            let (data, after) = rest.split_at(self.lacking.min(rest.len()));
            self.message.extend(data);
            (rest, self.lacking) = (after, self.lacking - data.len());
            if self.message.len() + self.lacking > MAX_MESSAGE_BYTES {
                return Err(Broken::TooBig(std::mem::take(&mut self.message)));
            }
            // People and scripts end a message, the hello too, with a line break.
            while self.message.is_empty()
                && rest.first().is_some_and(u8::is_ascii_whitespace)
                && !b"\n#".starts_with(&rest[..rest.len().min(2)])
            {
                rest = &rest[1..];
            }
            let Some((size, after)) = header(rest)? else { break None };
            rest = after;
            match size {
                Some(size) => self.lacking = size,
                None if self.message.is_empty() => return Err(Broken::BadChunk),
                None => break Some(std::mem::take(&mut self.message)),
            }
        };
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(taken)
    }
}

/// A chunk's size, or none at the end of the chunks; and what follows.
type Header<'a> = (Option<usize>, &'a [u8]);

/// `None` while it is incomplete.
fn header(bytes: &[u8]) -> Result<Option<Header<'_>>, Broken> {
    if END_OF_CHUNKS.starts_with(bytes) && bytes.len() < END_OF_CHUNKS.len() {
        return Ok(None);
    }
    if let Some(rest) = bytes.strip_prefix(END_OF_CHUNKS) {
        return Ok(Some((None, rest)));
    }
    let after_mark = bytes.strip_prefix(b"\n#").ok_or(Broken::BadChunk)?;
    let len = after_mark.iter().take(LONGEST_HEADER).take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = after_mark.split_at(len);
    let size =
        str::from_utf8(digits).ok().filter(|it| !it.starts_with('0')).and_then(|it| it.parse::<u32>().ok());
    match (size, rest) {
        (Some(_), []) => Ok(None),
        (Some(size), [b'\n', rest @ ..]) => Ok(Some((Some(size as usize), rest))),
        _ => Err(Broken::BadChunk),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decode(framing: Framing, bytes: &[u8], portion: usize) -> Result<Vec<String>, Broken> {
        let (mut decoder, mut messages) = (Decoder { framing, ..Decoder::default() }, Vec::new());
        for portion in bytes.chunks(portion) {
            decoder.feed(portion);
            while let Some(message) = decoder.take()? {
                messages.push(String::from_utf8_lossy(&message).into());
            }
        }
        Ok(messages)
    }

    #[test]
    fn messages_are_the_same_however_the_bytes_arrive() {
        for (framing, bytes, expected) in [
            (Framing::EndMark, "a]]>]]]>]]>\nb]]>]]>c", ["a]]>]", "\nb"]),
            (
                Framing::Chunks,
                "\r\n\n#4\n<rpc\n#10\n\n##\n]]>]]>\n##\n \n\n#1\nb\n##\n\n#2\nc",
                ["<rpc\n##\n]]>]]>", "b"],
            ),
        ] {
            for portion in 1..=bytes.len() {
                assert_eq!(decode(framing, bytes.as_bytes(), portion).unwrap(), expected);
            }
        }
    }

    #[test]
    fn a_hello_is_taken_in_either_framing() {
        for bytes in [&b"\n<hello/>]]>]]>"[..], b"\n#9\n\n<hello/>\n##\n"] {
            let mut decoder = Decoder::default();
            let taken = bytes.chunks(1).find_map(|byte| {
                decoder.feed(byte);
                decoder.take_hello().unwrap()
            });
            assert_eq!(taken.unwrap(), b"\n<hello/>");
        }
    }

    #[test]
    fn what_the_grammar_forbids_is_refused() {
        for bytes in [
            "<rpc/>",
            "\n#0\n",
            "\n#01\na",
            "\n#\n",
            "\n#+1\na",
            "\n#4294967296\n",
            "\n##\n",
            "\n#1\nab",
            "\n#1\na\n##x",
        ] {
            assert_eq!(decode(Framing::Chunks, bytes.as_bytes(), 1), Err(Broken::BadChunk), "{bytes:?}");
        }
    }

    #[test]
    fn the_limit_is_exact_and_a_chunk_is_refused_by_its_header() {
        for framing in [Framing::EndMark, Framing::Chunks] {
            let of = |len| decode(framing, &framing.frame(&"x".repeat(len)), 4096);
            assert_eq!(of(MAX_MESSAGE_BYTES).unwrap().len(), 1);
            assert!(matches!(of(MAX_MESSAGE_BYTES + 1), Err(Broken::TooBig(_))));
        }
        assert!(matches!(decode(Framing::Chunks, b"\n#4294967295\n", 99), Err(Broken::TooBig(_))));
    }

    proptest! {
        #[test]
        fn any_bytes_give_the_same_in_any_portions(text in "(\n#|\n##\n|\n|[0-3]|\\]\\]>|x){0,30}", portion in 1..9usize) {
            for framing in [Framing::EndMark, Framing::Chunks] {
                prop_assert_eq!(decode(framing, text.as_bytes(), portion).ok(), decode(framing, text.as_bytes(), 999).ok());
            }
        }
    }
}

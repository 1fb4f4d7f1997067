//! Replaces LIDs by numbered ones, in order of appearance.

use std::collections::HashMap;

use rocetap_wire::infiniband::FIRST_MULTICAST_LID;

/// Subnet managers count up from the start of each range, so these are seldom real.
const FIRST_UNICAST: u16 = 0xb000;
const FIRST_MULTICAST: u16 = 0xf000;
/// What comes before the number, in a host and in a Wireshark filter.
const LEADS: [&str; 2] = ["lid:", "lid=="];

#[derive(Default)]
pub(super) struct Lids(HashMap<u16, u16>);

impl Lids {
    /// A multicast LID stays one.
    pub fn lid(&mut self, lid: u16) -> u16 {
        let (range, first) = match lid {
            ..FIRST_MULTICAST_LID => (1..FIRST_MULTICAST_LID, FIRST_UNICAST),
            _ => (FIRST_MULTICAST_LID..u16::MAX, FIRST_MULTICAST),
        };
        let next = range.start + ((usize::from(first - range.start) + self.0.len()) % range.len()) as u16;
        *self.0.entry(lid).or_insert(next)
    }

    pub fn text(&mut self, text: &str) -> String {
        LEADS.into_iter().fold(text.to_owned(), |text, lead| {
            let mut pieces = text.split(lead);
            let start = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(start, |out, piece| {
                let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
                match piece[..piece.len() - rest.len()].parse() {
                    Ok(lid) => out + lead + &self.lid(lid).to_string() + rest,
                    Err(_) => out + lead + piece,
                }
            })
        })
    }
}

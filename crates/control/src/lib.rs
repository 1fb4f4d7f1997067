//! What an operator can change while rocetap runs: the mode, the watch list, the thresholds and the names.
//!
//! One [`Store`] validates and commits every change, whether the config, the HTTP API or NETCONF carried it.
//! It touches its own files, and knows nothing of traffic, workers or transports.

mod author;
mod descriptors;
mod error;
mod mode;
mod names;
mod parse;
mod replace;
mod settings;
mod state_file;
mod store;
mod text;
mod token;

pub use author::{Author, Lock};
pub use descriptors::{DESCRIPTOR_REMEDY, is_out_of_descriptors, with_descriptor_remedy};
pub use error::Error;
pub use mode::{
    LONGEST_WATCH, MAX_WATCH_ENTRIES, Mode, ModeChange, ModeSetting, OtherTraffic, ResolvedEntry,
    ResolvedMode, Time, WatchEntry,
};
pub use names::{AddressRanges, Column, Group, HostFilter, Name, Names, NamesFollower};
pub use parse::{Bits, Prefix};
pub use replace::{clear_unfinished, replace_file};
pub use settings::{Settings, ThresholdValues, WatchOrder};
pub use state_file::check_state_file;
pub use store::{Configured, Loaded, ModeChanges, Store};
pub use text::{TextError, decode_text, printable, read_text, with_unix_lines};
pub use token::{Refusal, Token};

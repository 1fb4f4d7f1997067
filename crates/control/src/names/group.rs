//! The kinds of name that several addresses share.

use serde::{Deserialize, Serialize};

use super::Column;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    Server,
    Rail,
    Switch,
    Rack,
    Job,
}

impl Group {
    pub const ALL: [Self; 5] = [Self::Server, Self::Rail, Self::Switch, Self::Rack, Self::Job];

    pub fn column(self) -> Column {
        match self {
            Self::Server => Column::Host,
            Self::Rail => Column::Rail,
            Self::Switch => Column::Switch,
            Self::Rack => Column::Rack,
            Self::Job => Column::Job,
        }
    }

    pub fn word(self) -> &'static str {
        if self == Self::Server { "server" } else { self.column().heading() }
    }

    pub fn of_word(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|group| word.eq_ignore_ascii_case(group.word()))
    }

    /// Reads `rail:3`.
    pub fn split(text: &str) -> Option<(Self, &str)> {
        let (word, name) = text.split_once(':')?;
        Some((Self::of_word(word.trim())?, name.trim()))
    }
}

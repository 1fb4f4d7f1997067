//! A bearer token: the one that a change needs, or the one that reading does.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use subtle::ConstantTimeEq;

use crate::{Error, read_text};

const MAX_LEN: usize = 1024;

/// Has no `Debug`, so that it cannot reach a log.
pub struct Token(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotConfigured,
    Missing,
    Wrong,
}

impl Token {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let unusable = |cause: String| Error::Token { path: path.into(), cause };
        let text = read_text(path, MAX_LEN as u64).map_err(|error| unusable(error.to_string()))?;
        let token = text.trim();
        if token.len() > MAX_LEN {
            Err(unusable(format!("it is longer than {MAX_LEN} bytes as UTF-8")))
        } else if token.is_empty() {
            Err(unusable("it is empty".into()))
        } else if token.contains(char::is_control) {
            Err(unusable("it has several lines or a control character".into()))
        } else {
            Ok(Self(token.into()))
        }
    }

    /// With its text. The standard library keys its hashes from the operating system.
    pub fn random() -> (Self, String) {
        let text = format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
        (Self(text.clone()), text)
    }

    /// For a client to send.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.check(other.0.as_bytes()).is_ok()
    }

    pub fn check(&self, offered: &[u8]) -> Result<(), Refusal> {
        // Padding keeps the token's length out of the timing as well.
        let padded = |bytes: &[u8]| std::array::from_fn::<u8, MAX_LEN, _>(|i| *bytes.get(i).unwrap_or(&0));
        let token = self.0.as_bytes();
        let equal = padded(offered).ct_eq(&padded(token)) & offered.len().ct_eq(&token.len());
        if equal.into() { Ok(()) } else { Err(Refusal::Wrong) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &str) -> Result<Token, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        Token::read(file.path())
    }

    #[test]
    fn only_the_whole_token_passes() {
        let token = read("\u{feff}s3cret\r\n").unwrap();
        assert_eq!(token.check(b"s3cret"), Ok(()));
        for wrong in ["s3cre", "s3crets", "S3CRET", "s3cret\0", ""] {
            assert_eq!(token.check(wrong.as_bytes()), Err(Refusal::Wrong), "{wrong:?}");
        }
    }

    #[test]
    fn a_file_without_one_token_is_refused() {
        for (content, cause) in [(" \n", "empty"), ("a\nb\n", "several lines"), (&"x".repeat(2000), "larger")]
        {
            assert!(read(content).err().unwrap().to_string().contains(cause));
        }
    }
}

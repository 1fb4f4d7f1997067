//! The bearer token that a change of mode needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use subtle::ConstantTimeEq;

use super::ModeError;

const MAX_LEN: usize = 1024;

/// Has no `Debug`, so that it cannot reach a log.
pub(super) struct Token(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    NotConfigured,
    Missing,
    Wrong,
}

impl Token {
    pub fn read(path: &Path) -> Result<Self, ModeError> {
        let unusable = |cause: String| ModeError::Token { path: path.into(), cause };
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_LEN as u64 + 1).read_to_string(&mut text))
            .map_err(|error| unusable(error.to_string()))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        if text.len() > MAX_LEN {
            Err(unusable(format!("it is longer than {MAX_LEN} bytes")))
        } else if token.is_empty() {
            Err(unusable("it is empty".into()))
        } else if token.contains(char::is_control) {
            Err(unusable("it has several lines or a control character".into()))
        } else {
            Ok(Self(token.into()))
        }
    }

    /// Checks the value of an `Authorization` header.
    pub fn check(&self, header: Option<&[u8]>) -> Result<(), Refusal> {
        let (scheme, offered) = header.and_then(|value| value.split_at_checked(7)).ok_or(Refusal::Missing)?;
        if !scheme.eq_ignore_ascii_case(b"bearer ") {
            return Err(Refusal::Missing);
        }
        // Padding keeps the token's length out of the timing as well.
        let padded = |bytes: &[u8]| std::array::from_fn::<u8, MAX_LEN, _>(|i| *bytes.get(i).unwrap_or(&0));
        let (offered, token) = (offered.trim_ascii(), self.0.as_bytes());
        let equal = padded(offered).ct_eq(&padded(token)) & offered.len().ct_eq(&token.len());
        if equal.into() { Ok(()) } else { Err(Refusal::Wrong) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &str) -> Result<Token, ModeError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        Token::read(file.path())
    }

    #[test]
    fn only_the_whole_token_passes() {
        let token = read("\u{feff}s3cret\r\n").unwrap();
        let check = |header: &str| token.check(Some(header.as_bytes()));
        assert_eq!(check("Bearer s3cret"), Ok(()));
        assert_eq!(check("bearer  s3cret"), Ok(()));
        for wrong in ["Bearer s3cre", "Bearer s3crets", "Bearer S3CRET", "Bearer s3cret\0", "Bearer "] {
            assert_eq!(check(wrong), Err(Refusal::Wrong), "{wrong:?}");
        }
        assert_eq!(check("Basic s3cret"), Err(Refusal::Missing));
        assert_eq!(token.check(None), Err(Refusal::Missing));
    }

    #[test]
    fn a_file_without_one_token_is_refused() {
        for (content, cause) in [(" \n", "empty"), ("a\nb\n", "several lines"), (&"x".repeat(2000), "longer")]
        {
            assert!(read(content).err().unwrap().to_string().contains(cause));
        }
    }
}
